import html
import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from markupsafe import Markup

from stable_world import pages as p
from stable_world.errors import UsageError
from tests.browser import open_page

AWKWARD = "<b>a|b</b> \x1b[2J\n\udc80\u202e\"'><script>alert(1)</script> ![x](y.png)"


class Sample(p.BaseReport):
    def __init__(self, text):
        self.text = text

    def to_dict(self):
        return {"text": self.text, "values": [1.5, float("nan")]}

    def document(self):
        text = self.text
        blocks = [p.Verdict(text), p.Heading(text), p.Paragraph(text), p.Notice(text)]
        blocks += [p.Bullets([text]), p.Table([text], [[p.Cell(text, "bad")]])]
        return p.Document(text, [*blocks, p.Details(text, [p.Settings({text: text})], open=True)])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("ab1. -+_*`#<>|&;[]()!~\\\n=:/").filter(str.strip))
@example(AWKWARD)
@example("1. a")
@example("---")
@example("__init__ a_b &amp;")
def test_text_stays_text_in_markdown(text):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    shown = parser.render(p.to_markdown(Sample(text).document()))
    plain = parser.render(p.to_markdown(Sample("PLAIN").document()))
    escaped = html.escape(p.printable(text).strip()).replace("&#x27;", "'")
    assert re.sub(' style="[^"]*"', "", shown) == plain.replace("PLAIN", escaped)


def test_the_terminal_gets_no_control_characters():
    text = str(Sample(AWKWARD))
    assert r"<b>a|b</b> \x1b[2J\n\udc80\u202e" in text
    assert all(line.isprintable() for line in text.split("\n"))


def test_tables_line_up_and_page_only_blocks_are_left_out():
    table = p.Table(["Name", "Rate"], [["模型", "5.0%"], ["expert", "100.0%"]])
    figure = p.Figure(Markup("<svg></svg>"), instead=[table])
    blocks = [figure, p.Gallery([p.Media(b"", "image/png")]), p.Details("More", [table])]
    assert p.to_text(p.Document("Title", blocks, "sub")).split("\n") == [
        "Title: sub",
        "",
        "Name      Rate",
        "--------------",
        "模型      5.0%",
        "expert  100.0%",
    ]


def test_saving_writes_three_files_and_strict_json(tmp_path):
    page = Sample(AWKWARD).save(tmp_path / "new" / "folder")
    assert {each.name for each in page.parent.iterdir()} == {
        "report.html",
        "report.json",
        "report.md",
    }
    content = json.loads(page.with_suffix(".json").read_text())
    assert content == {"text": AWKWARD, "values": [1.5, None]}
    with pytest.raises(UsageError, match="needs a folder"):
        Sample("a").save(page)


@pytest.mark.long
def test_text_stays_text_on_the_page_and_in_a_notebook(chromium, tmp_path):
    report = Sample(AWKWARD)
    notebook = tmp_path / "notebook.html"
    # The missing picture shows that the browser helper does notice requests and errors.
    notebook.write_text(f'<meta charset="utf-8">{report._repr_html_()}<img src="absent.png">')
    with open_page(chromium, report.save(tmp_path), width=360) as visit:
        assert visit.page.inner_text("main").count(p.printable(AWKWARD)) == 11
        assert not visit.overflows()
        assert visit.errors == visit.requests == []
        visit.page.goto(notebook.as_uri())
        shown = visit.page.frame_locator("iframe").locator("main").inner_text()
        assert shown.count(p.printable(AWKWARD)) == 11
    assert visit.requests == [notebook.as_uri(), (tmp_path / "absent.png").as_uri()]
    assert len(visit.errors) == 1
