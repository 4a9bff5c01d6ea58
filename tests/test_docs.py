"""Each page's examples run: files are written, commands run, and the rest is one program."""

import re
import shlex
import shutil
import subprocess

import pytest
from conftest import ROOT

import jaxctl
from jaxctl.results.commands import COMMANDS
from jaxctl.sweeps.study import Study

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


def examples(page):
    return re.findall(r"```(python|toml|sh|c)\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run_and_print_something(page, command, python, tmp_path):
    program = []
    for language, text in examples(page):
        if named := re.match(r"(?:#|//) (\w+\.\w+)\n", text):
            (tmp_path / named[1]).write_text(text)
        elif language == "sh":
            for line in text.splitlines():
                name, *words = shlex.split(line, comments=True)
                status, _, err = command(*words)
                assert (name, status) == ("jaxctl", 0) and "jaxctl:" not in err, (line, err)
        else:
            assert language == "python", "a file's first line must be a comment with its name"
            program.append(text)
    if (tmp_path / "main.c").exists() and shutil.which("cc"):
        subprocess.run(["cc", "main.c", "-lm"], cwd=tmp_path, check=True)
        subprocess.run([tmp_path / "a.out"], check=True)
    (tmp_path / "example.py").write_text("\n".join(program))
    output = python("example.py")
    assert output.strip() and "nan" not in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("library.md", set(jaxctl.__all__) - {"__version__"}),
        ("commands.md", set(COMMANDS)),
        ("sweeps.md", {field.name for field in Study._fields} - {"fixed_starts"}),
    ],
)
def test_the_reference_leaves_no_name_out(page, names):
    assert names - set(re.findall(r"`(\w+)", (DOCS / page).read_text())) == set()


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []
