"""The package as a user gets it: built, installed into a clean environment, and run elsewhere."""

import json
import re
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import needs
import published
import pytest
import small_runs
import tiny

import mlxgpt
from mlxgpt.tokens.foreign import ForeignTokenizer

pytestmark = pytest.mark.oracle
CLONE = Path(__file__).resolve().parent.parent


def call(*words, **how):
    return subprocess.check_output(list(map(str, words)), text=True, **how)


def wheel_from_sdist(folder):
    needs.module("build")
    call(sys.executable, "-m", "build", "--outdir", folder / "dist", CLONE)
    [wheel] = (folder / "dist").glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"mlxgpt/py.typed", "tokenizer/py.typed"} <= set(names)
    assert {name.split("/")[0].split("-")[0] for name in names} == {"mlxgpt", "tokenizer"}
    return wheel


def git_url(folder):
    needs.program("git")
    return f"git+{CLONE.as_uri()}"


@pytest.mark.parametrize("source", [wheel_from_sdist, git_url])
def test_it_trains_samples_and_explores_from_another_folder(source, tmp_path, monkeypatch, capfd):
    needs.network()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    call(sys.executable, "-m", "venv", "clean")
    call("clean/bin/pip", "install", "--quiet", source(tmp_path))
    program = "clean/bin/mlxgpt"
    assert mlxgpt.__version__ in call(program, "--version")

    text = small_runs.write_text(tmp_path)
    result = json.loads(call(program, "train", text, *tiny.FLAGS, "--steps=30", "--json"))
    assert "slower" not in capfd.readouterr().err
    assert result["loss"] < result["initial_loss"]
    assert len(call(program, "sample", "--prompt", "the king")) > 100

    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    with subprocess.Popen([program, "explore", "--no-browser", "--port=0"], **pipes) as server:
        try:
            addresses = (
                re.search(r"http://127\.0\.0\.1:\d+/\?token=\w+", line) for line in server.stdout
            )
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"<script" in direct.open(next(filter(None, addresses))[0]).read()
        finally:
            server.terminate()


ENCODE = """
import json, sys
from pathlib import Path
from mlxgpt.tokens.foreign import open_tokenizer, opening_ids, with_specials
tokenizer, text = with_specials(open_tokenizer(Path(sys.argv[1])), ["<new>"]), sys.argv[2]
found = [opening_ids(tokenizer, text), tokenizer.encode(text, allow_special=True)]
print(json.dumps([*found, tokenizer.decode(found[0]), tokenizer.definition]))
"""


def test_the_newest_tokenizers_gives_the_ids_of_the_one_that_transformers_needs(tmp_path):
    needs.network()
    call(sys.executable, "-m", "venv", tmp_path / "clean")
    call(tmp_path / "clean/bin/pip", "install", "--quiet", f"{CLONE}[hub]")
    path, text = tmp_path / "tokenizer.json", "</s> <new>".join(published.TEXTS)
    for kind in ("llama3", "smollm", "qwen", "sentencepiece"):
        ForeignTokenizer(json.loads(published.tokenizer_json(kind)), {}).save(path)
        newest, here = (
            call(python, "-c", ENCODE, path, text, cwd=CLONE)
            for python in (tmp_path / "clean/bin/python", sys.executable)
        )
        assert newest == here
