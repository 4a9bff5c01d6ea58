"""Each page's examples run: files are written, commands run, and the rest is one program."""

import re
import shlex

import pytest
from conftest import ROOT


def examples(page):
    return re.findall(r"```(python|toml|sh)\n(.*?)```", page.read_text(), re.DOTALL)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run_and_print_something(page, command, python, tmp_path):
    program = []
    for language, text in examples(page):
        if named := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / named[1]).write_text(text)
        elif language == "sh":
            for words in map(shlex.split, text.splitlines()):
                assert words[0] == "jaxctl" and command(*words[1:])[0] == 0, words
        else:
            program.append(text)
    (tmp_path / "example.py").write_text("\n".join(program))
    output = python("example.py")
    assert output.strip() and "nan" not in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
