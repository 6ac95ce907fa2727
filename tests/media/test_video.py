import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import stable_world as sw
from stable_world.errors import UsageError
from stable_world.media import h264, video
from stable_world.media.video import VideoError
from tests.toys import Walk, frames_of, world_of


class Square(Walk):
    """A white square on black, whose brightness counts the steps. Seed 0 lasts 3, others 20."""

    def __init__(self, render_mode=None, shape=(84, 84, 3), extra=None):
        super().__init__(extra, render_mode)
        self.shape = shape

    def reset(self, *, seed=None, options=None):
        self.steps = 20 if seed else 3
        return super().reset(seed=seed)

    def render(self):
        frame = np.zeros(self.shape, np.uint8)
        frame[20:50, 20:50] = 250 - 5 * self.t
        return frame


@pytest.mark.parametrize(("shape", "written"), [((84, 84), (84, 84)), ((63, 65), (64, 66))])
def test_frames_are_not_stretched(tmp_path, shape, written):
    with world_of(Square, image_shape=shape, shape=(*shape, 3)) as world:
        first = frames_of(world.record_video(tmp_path, seed=0)[0])[0]
    assert first.shape == (*written, 3)
    rows, columns = np.nonzero(first[..., 0] > 128)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (20, 49, 20, 49)


def test_each_video_is_one_whole_episode(tmp_path):
    with world_of(Square, num_envs=3, image_shape=(84, 84)) as world:
        world.record_video(tmp_path / "new" / "folder", seed=0)
        videos = [frames_of(tmp_path / "new" / "folder" / f"env_{n}.mp4") for n in range(3)]
        assert len(frames_of(world.record_video(tmp_path, max_steps=7, seed=0)[1])) == 8
    assert [len(video) for video in videos] == [4, 21, 21]
    np.testing.assert_allclose(videos[1][:, 35, 35, 0], 250 - 5 * np.arange(21), atol=2.5)


def test_a_gif_keeps_time_and_loops(tmp_path):
    with world_of(Square, image_shape=(84, 84)) as world:
        world.record_video(tmp_path, fps=25, seed=0, extension="gif")
    with Image.open(tmp_path / "env_0.gif") as gif:
        assert gif.info["loop"] == 0
        assert [frame.info["duration"] for frame in ImageSequence.Iterator(gif)] == [40] * 4


def normalized(image):
    return np.asarray(image, np.float32).transpose(2, 0, 1) / 64 - 2


@pytest.mark.parametrize("arguments", [{"shape": (84, 84)}, {"image_transform": normalized}])
def test_grey_and_transformed_frames_are_viewable(tmp_path, arguments):
    with world_of(Square, image_shape=(84, 84), **arguments) as world:
        first = frames_of(world.record_video(tmp_path, seed=0)[0])[0]
    np.testing.assert_allclose([first[35, 35], first[5, 5]], [[250] * 3, [0] * 3], atol=3)


def test_views_and_then_the_goal_are_stacked(tmp_path):
    class TwoViews(Walk):
        def render_multiview(self):
            return {name: np.full((16, 16, 3), n, np.uint8) for name, n in (("a", 40), ("b", 120))}

    goal = {"goal": np.full((32, 32, 3), 200, np.uint8)}
    with world_of(TwoViews, image_shape=(16, 16), extra=lambda *_: goal) as world:
        first = frames_of(world.record_video(tmp_path, viewname=["b", "pixels.a"], seed=0)[0])[0]
        with pytest.raises(UsageError, match="Did you mean 'pixels.a'"):
            world.record_video(tmp_path, viewname="pixel.a", seed=0)
    np.testing.assert_allclose(first[8::16, 8, 0], [120, 40, 200], atol=3)


def test_a_failed_encode_raises_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setitem(video._ENCODINGS, "mp4", ("libx264", "yuv420p", {"preset": "unknown"}))
    with world_of(Square, image_shape=(84, 84)) as world:
        with pytest.raises(VideoError, match="could not write .*env_0.mp4"):
            world.record_video(tmp_path / "videos", seed=0)
        assert list((tmp_path / "videos").iterdir()) == []


def test_an_mp4_has_its_index_first(tmp_path):
    content = sw.save_video(np.zeros((3, 16, 16), np.uint8), tmp_path / "a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize("suffix", ["mp4", "gif"])
def test_a_clip_is_saved_with_its_colours_or_not_at_all(tmp_path, suffix):
    colours = torch.tensor([[0.9, 0.1, 0.1], [0.1, 0.8, 0.2], [0.2, 0.2, 1.0]], requires_grad=True)
    clip = colours[:, :, None, None].expand(3, 3, 20, 30)
    found = frames_of(sw.save_video(clip, tmp_path / f"a: {suffix}.{suffix}", fps=12.5))
    np.testing.assert_allclose(found[:, 10, 10], 255 * colours.detach(), atol=4)
    for frames, message in [([], "no frames"), ([clip[0], clip[0, :, :10]], "follows frames of")]:
        with pytest.raises(UsageError, match=message):
            sw.save_video(frames, tmp_path / "none" / f"film.{suffix}")
    assert list((tmp_path / "none").iterdir()) == []


def test_a_world_without_frames_says_what_to_pass(tmp_path):
    with world_of() as world, pytest.raises(UsageError, match="image_shape"):
        world.record_video(tmp_path)


@pytest.mark.parametrize(("tint", "most"), [((1, 0.8, 0.5), 0.5), ((1, 1, 1), 0.3), ((0, 0, 0), 0)])
def test_stored_video_keeps_its_brightness(tint, most):
    y, x = np.indices((96, 96))
    frame = np.uint8((130 + 90 * np.sin(x / 13) * np.cos(y / 17))[..., None] * tint)
    h264.Decoder().decode(h264.Encoder(96, 96).encode(frame)[0], found := np.empty_like(frame))
    assert np.abs((found - frame.astype(float)).mean((0, 1))).max() <= most


def test_a_frame_that_stands_alone_reads_the_same_between_lossy_ones():
    image, encoder = (
        np.random.default_rng(0).integers(0, 255, (32, 48, 3), np.uint8),
        h264.Encoder(32, 48),
    )
    group = [encoder.encode(np.roll(image, n, 1))[0] for n in range(h264.GROUP)]
    alone = [h264.standing_alone(group[: n + 1]) for n in range(h264.GROUP)]
    decoder, frames = h264.Decoder(), np.empty((3, h264.GROUP, *image.shape), np.uint8)
    for packet, frame in zip(group + alone + group, frames.reshape(-1, *image.shape), strict=True):
        decoder.decode(packet, frame)
    assert (frames == frames[0]).all()


def test_depth_frames_share_one_scale(tmp_path):
    depths = np.tile(np.uint16([1000, 2000, 4000])[:, None, None], (1, 16, 16))
    shown = np.array(frames_of(sw.save_video(depths, tmp_path / "depth.mp4")))
    np.testing.assert_allclose(shown.mean((1, 2, 3)), [64, 128, 255], atol=3)
