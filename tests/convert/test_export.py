"""Exports come back unchanged, appear whole or not at all, and refuse what they cannot hold."""

import errno
import json
import random
from pathlib import Path

import exported
import mlx.core as mx
import needs
import numpy as np
import pytest
import tiny
from click.testing import CliRunner

import mlxgpt
from mlxgpt.api.export import export
from mlxgpt.backend import edits
from mlxgpt.cli import main
from mlxgpt.details import ModelDetails
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.model.build import weights_of
from tokenizer import END_OF_TEXT, Tokenizer


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def assert_same(one, other):
    assert (one.config, one.tokenizer, one.start) == (other.config, other.tokenizer, other.start)
    weights, others = weights_of(one.network), weights_of(other.network)
    assert weights.keys() == others.keys()
    for name, weight in weights.items():
        np.testing.assert_array_equal(weight, others[name], name)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_any_gpt_comes_back_unchanged(family, seed):
    rng = random.Random(f"{family}{seed}")
    heads, split = rng.randint(1, 4), rng.choice(["none", "gpt2", "qwen2"])
    width = heads * rng.choice([2, 6, 10])
    specials = rng.sample([END_OF_TEXT, "<pad>", "<猫 🙂>"], rng.randint(0, 3))
    model = exported.model(
        family,
        vocabulary=Tokenizer(exported.tokenizer(split).merges, split, specials),
        heads=heads,
        width=width,
        layers=rng.choice([1, 11]),
        mlp_width=4 * width if family == "gpt1" else rng.randint(1, 50),
    )
    assert_same(mlxgpt.load(export(model, "deep/er/out")), model)


def test_a_fine_tuned_model_keeps_its_details():
    details = {"start": 7, "context": 20, "prompt_end": " →\n"}
    again = mlxgpt.load(export(exported.model("gpt2", details), "out"))
    assert again.details == ModelDetails(**details)
    assert again.generate("cat", max_tokens=0) == "cat →\n"


@pytest.mark.parametrize(
    ("family", "changes", "format", "message"),
    [
        ("mini", {}, "gguf", "merges across spaces.*--preset modern"),
        ("gpt1", {}, "gguf", "after each sum.*--preset modern"),
        ("modern", dict(classes=2), "gguf", "label head.*--format hf"),
        ("modern", dict(vocabulary=Tokenizer([], "gpt2")), "gguf", "at least one merge"),
        ("qwen2", dict(head_dim=4), "gguf", "heads to be width / heads"),
        ("llama", dict(details={"stop": (1, 2, 3)}), "gguf", "three that end one"),
        ("modern", dict(classes=2), "hf", "has a bias.*Fine-tune"),
        ("gpt1", dict(mlp_width=20), "hf", "4 times the width.*--preset gpt1"),
        ("mlp", dict(layers=1, heads=1, window=4), "hf", "no attention.*--preset modern"),
        ("transformer", {}, "hf", "translator.*--preset modern"),
        ("transformer", {}, "gguf", "translator.*--preset modern"),
        ("gpt2", {}, "onnx", "Choose from hf, gguf"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_before_any_write(family, changes, format, message):
    with pytest.raises(mlxgpt.MlxgptError, match=message):
        export(exported.model(family, **changes), "new/out", format)
    assert not list(Path().iterdir())


def test_an_edited_forward_pass_is_refused_and_an_edited_loss_is_not(monkeypatch):
    released = dict(edits.released())
    monkeypatch.setattr(edits, "released", lambda: released)
    released["model/loss.py:cross_entropy"] = "another"
    export(exported.model("modern"), "out")
    released["model/attention.py:attend"] = "another"
    with pytest.raises(mlxgpt.MlxgptError, match=r"edited model/attention\.py:attend"):
        export(exported.model("modern"), "other")


def test_a_folder_is_not_given_the_name_of_a_gguf_file():
    result = run("export", "--model=not/even/looked/for", "--format=hf", "--out=a.gguf")
    assert (result.exit_code, list(Path().iterdir())) == (1, [])
    assert "--format gguf" in result.stderr


@pytest.mark.parametrize("format", ["hf", "gguf"])
def test_nothing_is_overwritten(format):
    Path("file").write_text("mine")
    Path("folder").mkdir()
    Path("link").symlink_to("nowhere")
    for name in ("file", "folder", "link"):
        with pytest.raises(mlxgpt.MlxgptError, match="never overwritten"):
            export(exported.model("modern"), name, format)
    assert Path("file").read_text() == "mine"
    assert len(list(Path().rglob("*"))) == 3


@pytest.mark.parametrize("out", ["out", "out.gguf"])
def test_a_full_disk_leaves_nothing(out, monkeypatch):
    def failing(error):
        def fail(*arguments):
            assert list(Path().iterdir())  # Part of the export is written by now.
            raise error

        return fail

    full = OSError(errno.ENOSPC, "No space left on device")
    if out == "out":
        monkeypatch.setattr(mx, "save_safetensors", failing(full))
    else:
        monkeypatch.setattr(needs.module("gguf").GGUFWriter, "write_tensor_data", failing(full))
    with pytest.raises(mlxgpt.MlxgptError, match=f"^Cannot write {out}: No space.*Make room"):
        export(exported.model("modern"), out)
    assert not list(Path().iterdir())


def test_the_command_exports_the_newest_run():
    Path("text.txt").write_text(tiny.text())
    run("train", "text.txt", "--preset=modern", "--steps=2", *tiny.FLAGS)
    report = json.loads(run("export", "--format", "HF", "--out", "猫 model", "--json").stdout)
    assert report["bytes"] == sum(path.stat().st_size for path in Path("猫 model").iterdir())
    assert (report["step"], report["vocab_size"], report["format"]) == (2, 280, "hf")
    assert_same(mlxgpt.load("猫 model"), mlxgpt.load())
    described, _ = run("info").stdout.split("\nSettings:")  # which only a run has
    assert run("info", "--model", "猫 model").stdout == described
    commands = "sample --seed=1|tokenizer encode cat|eval text.txt|inspect next --prompt=my"
    for command in map(str.split, commands.split("|")):
        assert run(*command, "--model", "猫 model").stdout == run(*command).stdout != ""
    again = run("export", "--out", "猫 model")
    assert (again.exit_code, again.stdout) == (1, "")
    assert "never overwritten" in again.stderr


@pytest.mark.parametrize("arguments", [["--out=a.GGUF"], ["--out=a.GGUF", "--format=gguf"]])
def test_the_command_writes_gguf(arguments):
    gguf, model = needs.module("gguf"), exported.model("gpt2", {"prompt_end": "\n"})
    result = run("export", "--model", str(export(model, "hf")), *arguments)
    assert "llama.cpp" in result.stdout
    fields = {name: f.contents() for name, f in gguf.GGUFReader("a.GGUF").fields.items()}
    assert fields["tokenizer.ggml.eos_token_id"] == model.tokenizer.end_of_text
    assert fields["tokenizer.chat_template"] == "{{ messages[-1]['content'] + \"\\n\" }}"
