"""The walk-through's examples that need no trained model print what it says they do."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
from small_runs import command

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", ["walkthrough.md", "walkthrough.ja.md"])
def test_the_examples_are_real(name, tmp_path, monkeypatch):
    text = (DOCS / name).read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    Path("banana.txt").write_text("banana bandana")
    commands = re.findall(r"^\$ mlxgpt (.*banana.*)\n((?:(?!\$ |```).*\n)*)", text, re.MULTILINE)
    assert len(commands) == 2
    for line, printed in commands:
        assert command(*shlex.split(line)).output == printed

    python = "\n".join(re.findall("```pycon\n(.*?)```", text, re.DOTALL))
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(python, {}, name, "", 0)
    )
    assert result.attempted and not result.failed
