import re

import h5py
import numpy as np
import pytest

import stable_world as sw
from stable_world.cli.main import main
from stable_world.errors import UsageError
from tests.browser import LOOKS, open_page
from tests.toys import ROOT, columns, record, world_of

HOSTILE = "</script><img src=x onerror=alert(1)>\x1b[2J|"
SHOWN_BRIGHTNESS = """() => {
    const canvas = document.createElement("canvas").getContext("2d");
    canvas.drawImage(document.querySelector("video"), 0, 0);
    return canvas.getImageData(8, 8, 1, 1).data[0];
}"""
FAILED, LONGEST, SHORTEST, BEST = [7, 19, 56, 57, 93], 41, 66, 30
LENGTHS = [{LONGEST: 9, SHORTEST: 3}.get(number, 5) for number in range(100)]


@pytest.fixture(scope="module")
def hundred(tmp_path_factory):
    """Five of the episodes fail. Episode n's frames have the brightness 2 n."""
    with sw.data.EpisodeWriter(tmp_path_factory.mktemp("hundred") / "run.h5") as writer:
        for number, rows in enumerate(LENGTHS):
            steps = np.arange(rows)
            frames = np.full((rows, 16, 16, 3), 2 * number, np.uint8)
            values = {"pixels": frames, "goal": frames, "action": steps[1:, None] + np.arange(9.0)}
            values |= {"reward": np.full(rows - 1, 2.5 * (number == BEST))}
            values |= {"success": (steps == 2) & (number not in FAILED)}
            writer.add_episode(values | {"force": 1_000_000 * number + steps[:, None] + [0, 10]})
    return writer.path


@pytest.fixture(scope="module")
def hundred_page(hundred):
    return sw.view_dataset(hundred, hundred.with_suffix(".html"), verbose=0)


def listed(page):
    script = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    return page.locator("#list tbody tr").evaluate_all(script)


def wait_for_video_of(page, episode):
    page.wait_for_function(f"() => Math.abs(({SHOWN_BRIGHTNESS})() - {2 * episode}) < 4")


def test_the_summary_tells_what_is_in_a_file_and_how_it_was_made():
    path = record("run", 4, extra=lambda seed, step: {"success": seed < 3 and step == 1}, steps=5)
    summary = sw.inspect_dataset("run")
    facts = summary.to_dict()
    assert (facts["episodes"], facts["rows"], facts["bytes"]) == (4, 24, path.stat().st_size)
    assert facts["success"] == {
        "key": "success",
        "count": 3,
        "episodes": 4,
        "rate": 75,
        "interval": list(sw.stats.wilson_interval(3, 4)),
    }
    assert facts["columns"]["action"] | {"bytes": 0} == {
        "dtype": "float32",
        "shape": [2],
        "bytes": 0,
        "codec": "lossless",
        "lossy": None,
    }
    assert "RandomPolicy" in str(summary) and "6 to 6, median 6" in str(summary)


def test_a_terminal_only_counts_the_entries_of_a_long_setting():
    options = {"low": -0.02, "long": {f"key{n}": n for n in range(11)}}
    with sw.World("CartPole-v1", num_envs=1, image_shape=None, verbose=0) as world:
        world.set_policy(sw.policy.RandomPolicy())
        summary = sw.inspect_dataset(world.record_dataset("run", 1, seed=0, options=options))
    text = str(summary)
    assert "11 entries: see --json" in text and "-0.02" in text and "key7" not in text
    assert "key7" in summary.to_json() and "key7" in summary._repr_html_()


@pytest.mark.long
def test_video_plots_and_text_follow_the_slider(chromium, tmp_path):
    with sw.data.EpisodeWriter("<i>run", about={HOSTILE: HOSTILE}) as writer:
        for episode in range(3):
            steps = np.arange(10)
            frames = (
                (20 * steps + episode)
                .astype(np.uint8)[:, None, None, None]
                .repeat(16, 1)
                .repeat(16, 2)
            )
            values = {"pixels": frames, "action": steps[:-1] + 100 * episode, "reward": steps / 4}
            writer.add_episode(values | {HOSTILE: [f"{HOSTILE}{step}" for step in steps]})
    assert "\x1b" not in str(sw.inspect_dataset(writer.path))
    with open_page(chromium, sw.view_dataset(writer.path, tmp_path / "page.html"), 390) as visit:
        page = visit.page
        page.select_option("#episode", index=2)
        for step in (7, 2, 9):
            page.fill("#step", str(step))
            page.wait_for_function(f"() => Math.abs(({SHOWN_BRIGHTNESS})() - {20 * step + 2}) < 5")
            action, reward = page.locator("#series li").all_text_contents()
            assert action == f"Now: {200 + step if step < 9 else 'no value'}"
            assert reward == f"Now: {step / 4}"
            assert page.locator("#series p span").first.text_content() == f"{HOSTILE}{step}"
            assert page.locator("#series line").first.get_attribute("x1") == str(step)
        page.click("#play")
        page.wait_for_function("() => document.getElementById('step').value == 3")
        assert page.inner_text("h1") == "<i>run.h5" and not visit.overflows()
        assert page.locator("img").count() == 0
    assert visit.errors == visit.requests == []


def test_inspect_lists_every_episode_and_names_the_failures(hundred, capsys):
    text = str(sw.inspect_dataset(hundred))
    assert "Failed: episodes 7,19,56-57,93." in text
    assert "Longest: episode 41 (9 rows). Shortest: episode 66 (3 rows)." in text
    assert "Highest return: episode 30 (10)." in text
    assert [line.split()[:3] for line in text.splitlines()[-100:]] == [
        [str(number), str(rows), "failure" if number in FAILED else "success"]
        for number, rows in enumerate(LENGTHS)
    ]
    main(["inspect", str(hundred), "--sort-by", "length", "--descending"])
    order = [int(line.split()[0]) for line in capsys.readouterr().out.splitlines()[-100:]]
    assert order == sorted(range(100), key=lambda number: -LENGTHS[number])
    by_outcome = sw.inspect_dataset(hundred, sort_by="outcome").to_dict()["episode_list"]
    assert by_outcome["episode"][:5] == FAILED and by_outcome["outcome"][4:6] == [
        "failure",
        "success",
    ]
    with pytest.raises(UsageError, match="to sort by 'seed'. Known: episode, length, outcome, ret"):
        sw.inspect_dataset(hundred, sort_by="seed")


@pytest.mark.filterwarnings("ignore:None of the")
def test_a_selection_lists_its_own_episodes_under_the_files_numbers(hundred):
    failures = sw.data.HDF5Dataset(hundred).select("failure")
    assert sw.inspect_dataset(failures).to_dict()["episode_list"]["episode"] == FAILED
    assert sw.view_dataset(failures, verbose=0).playing == FAILED
    assert "0 episodes" in sw.inspect_dataset(failures.select("success"))._repr_html_()
    with pytest.raises(UsageError, match="no episode 100"):
        sw.view_dataset(failures, episodes=range(10**12))


def test_returns_are_the_evaluations_and_termination_is_not_called_success():
    path = record("run", 6, "CartPole-v1", max_episode_steps=14)
    with world_of("CartPole-v1", max_episode_steps=14) as world:
        result = world.evaluate(6, seed=0)
    found = sw.inspect_dataset(path).to_dict()["episode_list"]
    assert found["return"] == result["episode_returns"].tolist() and found["seed"] == [*range(6)]
    assert "outcome" not in found and sw.inspect_dataset(path).to_dict()["success"] is None


def test_an_imports_last_reward_counts_in_its_return():
    path = sw.data.import_dataset(sample := ROOT / "tests/samples/imports/d3rlpy_2_8.h5", "run")
    with h5py.File(sample) as file:
        returns = [file[f"rewards_{n}"][:].sum() for n in range(file["num_episodes"][()])]
    assert sw.inspect_dataset(path).to_dict()["episode_list"]["return"] == pytest.approx(returns)


def test_damaged_rewards_cost_only_the_returns():
    path = record("run", 3)
    with h5py.File(path) as file:
        place = file["reward"].id.get_chunk_info(0).byte_offset + 20
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    summary = sw.inspect_dataset(path)
    assert "No return is listed. The column 'reward'" in str(summary)
    assert list(summary.to_dict()["episode_list"]) == ["episode", "length", "seed"]


@pytest.mark.parametrize(("width", "theme"), LOOKS)
def test_every_episode_is_listed_and_the_unusual_ones_play(chromium, hundred_page, width, theme):
    with open_page(chromium, hundred_page, width, color_scheme=theme) as visit:
        page = visit.page
        assert [row[:3] for row in listed(page)] == [
            [str(number), str(rows), "failure" if number in FAILED else "success"]
            for number, rows in enumerate(LENGTHS)
        ]
        playing = set(map(int, page.locator("#list td button").all_inner_texts()))
        assert len(playing) == 24 and playing >= {*FAILED, LONGEST, SHORTEST, BEST}
        for heading, first in [("Outcome", FAILED), ("Length", [SHORTEST]), ("Length", [LONGEST])]:
            page.locator("#list th button", has_text=heading).press("Enter")
            assert [int(row[0]) for row in listed(page)[: len(first)]] == first
        page.get_by_label(f"Play episode {LONGEST}").click()
        wait_for_video_of(page, LONGEST)
        assert page.inner_text("#episode :checked") == "Episode 41, 9 rows, success, return 0"
        assert page.inner_text("#play") == "Pause"
        assert visit.cut_texts() == [] and not visit.overflows()
    assert visit.errors == visit.requests == []


@pytest.mark.parametrize("width", [1200, 390])
def test_name_and_video_agree_after_back(chromium, hundred_page, tmp_path, width):
    (elsewhere := tmp_path / "elsewhere.html").write_text("Elsewhere")
    with open_page(chromium, hundred_page, width) as visit:
        page = visit.page
        page.select_option("#episode", "56")
        page.select_option("#other", label="force")
        page.fill("#step", "3")
        page.goto(elsewhere.as_uri())
        page.go_back()
        wait_for_video_of(page, 56)
        assert page.inner_text("#episode :checked").startswith("Episode 56, 5 rows, failure")
        assert page.inner_text("#position") == f"Step {page.input_value('#step')} of 4"
        assert bool(page.input_value("#other")) == bool(page.inner_text("#extra"))


@pytest.mark.long
@pytest.mark.parametrize(("width", "theme"), LOOKS)
def test_values_are_labelled_and_legible(chromium, hundred_page, width, theme):
    with open_page(chromium, hundred_page, width, color_scheme=theme) as visit:
        page = visit.page
        page.select_option("#episode", "56")
        page.fill("#step", "2")
        page.select_option("#other", label="force")
        assert page.locator("#plots p").all_text_contents() == [
            "action ranges from 1 to 12",
            "reward is 0 throughout",
            "force ranges from 56000000 to 56000014",
        ]
        assert page.locator("#plots li").all_inner_texts() == [
            *(f"[{number}] {3 + number}" for number in range(9)),
            "[0] 56000002",
            "[1] 56000012",
        ]
        assert page.locator("#screen button").all_inner_texts() == ["pixels", "goal"]
        assert visit.barriers() == []
        # axe-core does judge the contrast of these values.
        page.locator("#plots li").first.evaluate("(value) => (value.style.color = '#777b')")
        assert [each.split()[0] for each in visit.barriers()] == ["color-contrast"]


def test_columns_that_do_not_fit_are_named(hundred, monkeypatch):
    monkeypatch.setattr("stable_world.viewer.player.MAX_VALUES", 5)
    monkeypatch.setattr("stable_world.viewer.episodes.MAX_LISTED", 10)
    page = sw.view_dataset(hundred, episodes=[56], verbose=0)._repr_html_()
    assert "To plot force too, view fewer episodes." in page and "These are the first 10." in page


@pytest.mark.long
def test_ten_thousand_episodes_are_all_listed(chromium, tmp_path):
    path = record("run", 10_000, steps=1, num_envs=50, extra=lambda n, _: {"success": n != 6789})
    assert "Failed: episode 6789." in (text := str(sw.inspect_dataset(path)))
    assert "add --sort-by" in text and text.count("\n") < 100
    assert str(sw.inspect_dataset(path, sort_by="episode")).count("\n") > 10_000
    written = sw.view_dataset(path, tmp_path / "page.html")
    assert written.stat().st_size < 600_000
    with open_page(chromium, written, 390) as visit:
        page = visit.page
        assert "Showing 24 of 10,000 episodes" in page.inner_text("body")
        page.click("#later")
        assert [int(row[0]) for row in listed(page)] == [*range(100, 200)]
        page.locator("#list th button", has_text="Return").click()
        assert int(listed(page)[0][0]) == columns(path)["reward"][1::2].argmin()
        page.select_option("#episode", "6789")
        shown = page.locator("#series li").first.inner_text().removeprefix("[0] ")
        assert visit.cut_texts() == []
    assert float(shown) == pytest.approx(columns(path)["action"][2 * 6789, 0], rel=1e-4)
    assert visit.errors == []


def test_the_default_sample_is_smaller_where_the_videos_are_large(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (10, 6, 96, 96, 3), np.uint8)
    with sw.data.EpisodeWriter(tmp_path / "noise") as writer:
        for frames in noise:
            writer.add_episode({"pixels": frames, "action": np.zeros((5, 1))})
    whole = sw.view_dataset(tmp_path / "noise", tmp_path / "all.html", verbose=0).stat().st_size
    monkeypatch.setattr("stable_world.viewer.page._VIDEO_BYTES", whole // 2)
    assert 2 <= len(sw.view_dataset(tmp_path / "noise", verbose=0).playing) <= 6
    assert len(sw.view_dataset(tmp_path / "noise", sample=24, verbose=0).playing) == 10


def test_a_learners_rounds_are_counted_and_their_settings_shown_once():
    with sw.World("Pendulum-v1", max_episode_steps=3, verbose=0) as world:
        for round in range(8):
            world.set_policy(sw.policy.RandomPolicy() if round < 2 else lambda _: np.zeros((1, 1)))
            world.record_dataset("buffer", 1, seed=0, round=round)
    text = str(sw.inspect_dataset("buffer"))
    assert "Rounds: 8, from 0 to 7." in text and "more runs" not in text
    assert re.findall(r"from episode (\d) on", text) == ["0", "2"]
    assert re.findall(r"until round (\d)", text) == ["1", "7"]
