"""What a new user types first: the shell blocks of the docs, `make`, and scripts/train.py."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import needs
import pytest

CLONE = next(folder for folder in Path(__file__).parents if (folder / "Makefile").exists())
PAGES = [*CLONE.glob("README*.md"), *CLONE.glob("docs/*.md"), CLONE / "data/README.md"]


def shell_blocks(page):
    """What is there to paste: whole shell blocks, and the lines after a prompt in any other."""
    for language, block in re.findall(r"^ *```(\w*)\n(.*?)^ *```", page, re.DOTALL | re.MULTILINE):
        if language in ("", "sh", "bash", "zsh", "shell"):
            yield block
        else:
            yield from re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.MULTILINE)


def hazards(block):
    """What an interactive zsh would not take as a script's reader means it."""
    pieces = re.findall(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|.""", block, re.DOTALL)
    bare = "".join(piece for piece in pieces if len(piece) == 1)
    expanded = "".join(piece for piece in pieces if piece[0] not in "'\\")
    found = {
        "comment": "#" in bare,
        "glob": re.search(r"[][*?]", bare),  # With no match, zsh refuses the line.
        "history": re.search(r"![^\s=]", expanded),
        "placeholder": re.search(r"<\S+>", bare),
        "open quote": re.search("['\"]", bare),
    }
    return [name for name in found if found[name]]


BLOCKS = [(page.name, block) for page in PAGES for block in shell_blocks(page.read_text("utf-8"))]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("mlxgpt train  # the default", ["comment"]),
        ("pip install .[hub]", ["glob"]),
        ("mlxgpt sample --prompt Why?", ["glob"]),
        ('mlxgpt sample --prompt "Hark!a"', ["history"]),
        ("mlxgpt train <file>", ["placeholder"]),
        ("mlxgpt sample --prompt it's", ["open quote"]),
        ("""pip install ".[hub]" && echo '#1!x' "it's #2?" > out.txt""", []),
    ],
)
def test_each_hazard_is_noticed(line, expected):
    [block] = shell_blocks(f"```console\n$ {line}\noutput # is not pasted\n```\n")
    assert hazards(block) == expected


def test_every_shell_block_is_safe_to_paste_into_zsh():
    assert len(BLOCKS) > 50
    assert [(name, block) for name, block in BLOCKS if hazards(block)] == []


def test_zsh_parses_every_shell_block():
    script = "\n".join(block for _, block in BLOCKS)
    parsed = subprocess.run([needs.program("zsh"), "-fn"], input=script.encode())
    assert parsed.returncode == 0


def test_both_readmes_begin_with_the_same_commands():
    first = [next(block for name, block in BLOCKS if name == page.name) for page in PAGES[:2]]
    assert first == ["make train\nmake test\n"] * 2


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{script}\n")
    path.chmod(0o755)


def write_python(path, version=(3, 12), machine="arm64"):
    """A Mac's Python of this version. Asked for a virtual environment, it copies itself there."""
    script = f"""{sys.executable} -S
import os, shutil, sys, types
if sys.argv[1] == "-m":
    os.makedirs(".venv/bin")
    shutil.copy(__file__, ".venv/bin/python")
elif "pip" not in sys.argv[2]:
    sys.version_info, sys.platform = {version}, "darwin"
    os.uname = lambda: types.SimpleNamespace(machine={machine!r})
    exec(sys.argv[2])"""
    write_program(path, script)


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Run `make venv` on a machine that has only the programs in ./bin."""
    program = needs.program("make")
    monkeypatch.chdir(tmp_path)
    shutil.copy(CLONE / "Makefile", tmp_path)
    write_python(Path("bin/python3"), (3, 9))
    how = dict(env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True)
    return lambda *words: subprocess.run([program, "venv", *words], **how)


@pytest.mark.parametrize("words", [[], ["PYTHON=python3"]])
def test_make_builds_nothing_with_the_python_of_macos(make, words):
    done = make(*words)
    assert done.returncode and "Python 3.11 or newer" in done.stderr
    assert not Path(".venv").exists() and (words or "Install uv" in done.stderr)


def test_make_passes_over_old_and_intel_pythons(make):
    write_python(Path("bin/python3.13"), (3, 13), "x86_64")
    write_python(Path("bin/python3.12"))
    assert make().returncode == make().returncode == 0
    assert Path(".venv/bin/python").read_text() == Path("bin/python3.12").read_text()


def test_make_has_uv_fetch_a_python_when_there_is_none(make):
    write_python(Path("fetched"), (3, 13))
    write_program(Path("bin/uv"), '/bin/sh\n[ "$1" = venv ] && ./fetched -m venv')
    assert make().returncode == 0
    assert Path(".venv/bin/python").read_text() == Path("fetched").read_text()


def test_make_does_not_reuse_an_environment_that_is_too_old(make):
    write_python(Path("bin/python3.12"))
    write_python(Path(".venv/bin/python"), (3, 9))
    done = make()
    assert done.returncode and "rm -r .venv" in done.stderr and Path(".venv/bin/python").exists()


def test_the_script_names_the_remedy_in_a_python_without_the_packages():
    command = [sys.executable, "-IS", CLONE / "scripts/train.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "make install" in done.stderr and "Traceback" not in done.stderr


def test_the_files_that_the_docs_link_to_or_name_exist():
    missing = []
    for page in [*CLONE.glob("README*.md"), *CLONE.glob("docs/*.md")]:
        text = page.read_text(encoding="utf-8")
        links = [page.parent / link for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
        named = re.findall(r"\b(?:tests|benchmarks|mlxgpt)/[\w/]+\.py", text)
        missing += [path for path in [*links, *map(CLONE.joinpath, named)] if not path.exists()]
    assert missing == []
