"""One GL context for all arm envs of a process, current only while one of them draws."""

import atexit
import gc
import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import mujoco

from stable_world import gl
from stable_world.errors import MissingDependencyError, UsageError


class SharedContext:
    """A GL context with MuJoCo's buffers, one set for each quality.

    Envs can share the buffers because their models have the same texture and no meshes. So a
    further env costs no GL memory, and closing one cannot harm another.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._context: Any = None
        self._egl: Any = None
        self._process = 0
        self._buffers: dict[str, mujoco.MjrContext] = {}

    @contextmanager
    def buffers(
        self, quality: str, model: mujoco.MjModel, height: int, width: int
    ) -> Iterator[mujoco.MjrContext]:
        """Offscreen buffers of exactly this size, to draw into within the block."""
        if self._context is not None and self._process != os.getpid():
            raise UsageError(
                "This process was forked from one that had drawn frames, and GL would hang here. "
                "Start it with multiprocessing's 'spawn' method."
            )
        with self._lock, _collector_paused():
            if self._context is None:
                self._open()
            with self._current():
                if quality not in self._buffers:
                    self._buffers[quality] = mujoco.MjrContext(model, 100)
                buffers = self._buffers[quality]
                if (buffers.offHeight, buffers.offWidth) != (height, width):
                    mujoco.mjr_resizeOffscreen(width, height, buffers)
                mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, buffers)
                yield buffers

    def _open(self) -> None:
        gl.prefer_headless_gl()
        if hint := gl.missing_gl_hint():
            raise MissingDependencyError(hint)
        if os.environ.get("MUJOCO_GL", "").strip().lower() == "egl":
            # Not mujoco.GLContext, which was settled when mujoco was imported.
            try:
                backend = importlib.import_module("mujoco.egl")
                self._egl = backend.EGL
                with self._callers_context_kept():
                    self._context = backend.GLContext(1, 1)
            except Exception as error:  # PyOpenGL has many ways to say that a driver is missing
                raise MissingDependencyError(f"{gl.INSTALL_HINT} ({error})") from error
        else:
            self._context = mujoco.GLContext(1, 1)
        self._process = os.getpid()
        # Registered after MuJoCo's own handler, so that it runs while the display is still open.
        atexit.register(self._close)

    def _close(self) -> None:
        if self._process == os.getpid():
            with self._lock, self._current():
                for buffers in self._buffers.values():
                    buffers.free()
            self._context.free()

    @contextmanager
    def _current(self) -> Iterator[None]:
        with self._callers_context_kept() if self._egl else self._kept_by_mujoco():
            self._context.make_current()
            yield

    def _kept_by_mujoco(self) -> Any:
        return getattr(self._context, "as_current", nullcontext)()  # not in older releases

    @contextmanager
    def _callers_context_kept(self) -> Iterator[None]:
        """Gymnasium's MuJoCo envs count on their context staying current between frames."""
        egl = self._egl
        display, context = egl.eglGetCurrentDisplay(), egl.eglGetCurrentContext()
        surfaces = [egl.eglGetCurrentSurface(side) for side in (egl.EGL_DRAW, egl.EGL_READ)]
        try:
            yield
        finally:
            if context:
                egl.eglMakeCurrent(display, *surfaces, context)
            elif display := egl.eglGetCurrentDisplay():
                egl.eglMakeCurrent(display, *surfaces, egl.EGL_NO_CONTEXT)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Another env's MjrContext, if collected now, would delete our buffers in place of its own."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


SHARED = SharedContext()
