import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from netwright.cli.app import app
from support.exported import STRICT, call
from support.skipping import skip_unless_in_ci

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks_of(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text(encoding="utf-8")) if kind == language]


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall("^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page, "python")], ids=lambda page: page.name)
def test_the_code_of_a_page_runs_in_order(page, tmp_path):
    """In a process of its own, since pages register layers and backends."""
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks_of(page, "python")), encoding="utf-8")
    command = [sys.executable, "-W", "error::RuntimeWarning", script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if result.returncode and "skipping the backends that cannot start" in result.stderr:
        skip_unless_in_ci(result.stderr)
    assert result.returncode == 0, result.stderr


@each_page
def test_no_block_escapes_by_its_label(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("```") == 2 * len(BLOCK.findall(text))
    assert {kind for kind, _ in BLOCK.findall(text)} <= {"python", "pycon", "sh", "text", "toml", "c"}


@each_page
def test_commands_take_the_flags_that_they_are_shown_with(page):
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"^netwright (\w+)([^#|\n]*)", "".join(blocks_of(page, "sh")), re.MULTILINE):
        flags = {flag for parameter in commands[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r" (--?[a-z][\w-]*)", rest)) <= flags


@each_page
def test_links_lead_to_files_and_headings(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@pytest.mark.slow
def test_the_c_code_compiles_against_the_header_of_its_page(tmp_path):
    for page in (each for each in PAGES if blocks_of(each, "c")):
        call(sys.executable, "-c", "\n".join(blocks_of(page, "python")), cwd=tmp_path)
        (tmp_path / "page.c").write_text("\n".join(blocks_of(page, "c")))
        call("gcc", "-std=c99", *STRICT, "-c", "page.c", cwd=tmp_path)
    assert (tmp_path / "page.o").exists()
