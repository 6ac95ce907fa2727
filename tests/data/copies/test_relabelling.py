import json

import numpy as np
import pytest

import stable_world as sw
from stable_world.cli.main import main
from stable_world.errors import UsageError
from tests.toys import columns

TYPED = 'put "a=1, b" in l\'étui'


@pytest.fixture(autouse=True)
def demos():
    tasks = [["left"] * 3, ["right", "right", "rihgt"], ["", None, ""], ["cafe\u0301"] * 3]
    with sw.data.EpisodeWriter("demos") as writer:
        for number, task in enumerate(tasks):
            writer.add_episode({"state": np.arange(3.0) + number, "task": task})


def test_texts_are_swapped_and_merged_at_once_and_the_copy_says_so():
    new = {"left": "right", "right": "left", "rihgt": "left", "": "wait", "caf\xe9": "tea"}
    path = sw.data.repack("demos", "clean", relabel={"task": new})
    expected = ["right"] * 3 + ["left"] * 3 + ["wait", "", "wait"] + ["tea"] * 3
    assert columns(path)["task"].tolist() == expected
    (edit,) = sw.data.DatasetReader(path).run_of(0)["edits"]
    assert (edit["source"], edit["relabel"]["task"]["rihgt"]) == ("demos.h5", "left")
    part = sw.data.repack("demos", "part", episodes=[0], relabel={"task": new})
    assert columns(part)["task"].tolist() == ["right"] * 3


@pytest.mark.parametrize(
    ("relabel", "message"),
    [
        ({"task": {"Left ": "x"}}, "is 'Left '. The nearest are 'left'"),
        ({"tsak": {"left": "x"}}, "Did you mean 'task'"),
        ({"state": {"left": "x"}}, "column of text.*Known: task"),
        ({"left": "right"}, "maps a column to its old and new texts"),
        ({"task": {"left": 1}}, "maps a column to its old and new texts"),
        ({"task": {"left": "\0"}}, "NUL"),
    ],
)
def test_what_matches_nothing_is_refused(relabel, message):
    with pytest.raises(UsageError, match=message):
        sw.data.repack("demos", "clean", relabel=relabel)


def test_a_column_that_came_from_the_old_text_is_not_kept_beside_the_new():
    sw.data.add_column("demos", "letters", lambda rows: [*map(len, rows["task"])], inputs=["task"])
    with pytest.raises(UsageError, match=r"skip_keys=\['letters'\]"):
        sw.data.repack("demos", "clean", relabel={"task": {"left": "up"}})
    sw.data.repack("demos", "clean", relabel={"task": {"left": "up"}}, skip_keys=["letters"])


def test_the_command_line_relabels_trims_and_splits_by_task(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "first_two.py").write_text("def rows(episode):\n    return slice(2)\n")
    words = ["--relabel", "task", "left", TYPED, "--relabel", "task", "right", TYPED]
    assert main(["repack", "demos", "clean", "--trim", "first_two:rows", *words]) == 0
    assert columns(sw.data.DatasetReader("clean").path)["task"][:5].tolist() == [TYPED] * 4 + [""]
    assert main(["repack", "demos", "other", *words, "--relabel", "task", "left", "x"]) != 0
    capsys.readouterr()

    assert main(["split", "clean", "a", "b", "--by", "task", "--fraction", "0.5", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    parts = sw.data.HDF5Dataset("clean").split(0.5, by="task")
    for part, side in zip(parts, ("first", "rest"), strict=True):
        assert answer[side]["episodes"] == part.episodes.tolist()
        np.testing.assert_equal(columns(answer[side]["path"])["task"], part.get_col_data("task"))
    for names in (["c", "b"], ["c", "c", "--overwrite"], ["c", "clean", "--overwrite"]):
        assert main(["split", "clean", *names]) != 0
        assert not (sw.data.get_cache_dir() / "c.h5").exists()
