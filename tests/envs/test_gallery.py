import runpy
import shutil
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.long
def test_the_gallery_script_makes_the_page_that_is_checked_in(gl, tmp_path):
    shutil.copy(DOCS / "envs.md", tmp_path)
    (tmp_path / "images").mkdir()
    runpy.run_path(str(DOCS / "make_gallery.py"))["main"](tmp_path)

    made = {path.name: path.stat().st_size for path in (tmp_path / "images").iterdir()}
    assert len(made) == 5 and sum(made.values()) < 1_500_000
    assert all((DOCS / "images" / name).exists() for name in made)
    page = (tmp_path / "envs.md").read_bytes()
    assert page == (DOCS / "envs.md").read_bytes(), "Run python docs/make_gallery.py"
