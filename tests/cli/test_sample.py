"""`mlxgpt sample` and `mlxgpt bench`, as a user runs them."""

import json
from dataclasses import replace

import needs
import numpy as np
import pytest
import small_runs
import tiny
from small_runs import command, process, refusal, report

import mlxgpt
from mlxgpt import reference
from mlxgpt.presets import PRESETS
from mlxgpt.sizes import count_parameters


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sampled")
    return small_runs.train(small_runs.write_text(folder), folder / "run", steps=60).run


def test_the_command_streams_what_the_api_returns(run):
    options = ["--model", run, "--prompt", "the king", "--seed", 4, "--temperature", 0.3]
    expected = mlxgpt.load(run).generate("the king", seed=4, temperature=0.3, max_tokens=25)
    found = report("sample", *options, "--max-tokens", 25)
    assert (found["text"], found["tokens"], found["step"]) == (expected, 25, 60)
    assert command("sample", *options, "--max-tokens", 25).stdout == expected + "\n"


def test_several_samples_differ_and_each_has_a_seed_of_its_own(run):
    options = ["sample", "--model", run, "--max-tokens", 20]
    texts = [found["text"] for found in report(*options, "--samples", 3, "--seed", 7)["samples"]]
    assert len(set(texts)) == 3
    assert texts[2] == report(*options, "--seed", 9)["text"]


def test_the_longest_copy_is_in_both_the_sample_and_the_text(run):
    found = report("sample", "--model", run, "--copied", "--temperature", 0.2, "--seed", 0)
    assert len(found["copied"]) > 3
    assert found["copied"] in found["text"] and found["copied"] in small_runs.TEXT


def test_a_prompt_cannot_drive_the_terminal(run):
    shown = command("sample", "--model", run, "--prompt", "\x1b[2J", "--max-tokens", 0).stdout
    assert shown == "\\x1b[2J\n"


def test_a_closed_pipe_ends_quietly(run):
    with process("sample", "--model", run, "--max-tokens", 10**6, errors="replace") as sampling:
        sampling.stdout.read(5)
        sampling.stdout.close()
        assert "Traceback" not in sampling.stderr.read()


def test_the_api_takes_a_name_for_a_model(run):
    assert mlxgpt.evaluate(str(run)) == mlxgpt.evaluate(mlxgpt.load(run))
    with pytest.raises(mlxgpt.MlxgptError, match="not learned any labels"):
        mlxgpt.classify(run, "the king")
    with pytest.raises(mlxgpt.MlxgptError, match="not a translator"):
        mlxgpt.translate(run, "the king")


def test_bad_input_names_the_remedy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "mlxgpt train" in refusal("sample")
    assert "~draft" in refusal("train", "~draft/notes.txt")  # no such user, and no such file
    assert "0 or more" in refusal("sample", "--temperature", -1)
    assert "Choose from" in refusal("bench", "--preset", "translator")


def test_bench_reports_figures_that_agree_with_each_other(monkeypatch):
    config = tiny.config("mini")
    monkeypatch.setitem(PRESETS, "mini", replace(PRESETS["mini"], model=config))
    found = report("bench", "--seconds", 0, "--batch-size", 4)
    assert found["parameters"] == count_parameters(config)
    flops = found["share_of_matmul"] * found["matmul_flops"] / found["tokens_per_second"]
    assert 3 * found["parameters"] < flops < 12 * found["parameters"]  # about 6 for each
    table = command("bench", "--seconds", 0, "--batch-size", 4).stdout.splitlines()
    assert all(line.count("|") == 3 for line in table) and len(table) == 12


def test_each_line_of_a_file_is_continued_as_it_would_be_alone(run, tmp_path):
    prompts, path = ["the king ", "猫", " a queen sees my c"], tmp_path / "prompts.txt"
    path.write_text("\r\n\r\n".join(prompts) + "\r\n", encoding="cp932", newline="")
    options = [
        "sample",
        "--model",
        run,
        "--max-tokens=9",
        "--min-p=0.1",
        "--repetition-penalty=1.2",
    ]
    many = [*options, "--prompts", path, "--encoding=cp932", "--samples=2", "--seed=5"]
    alone = [
        report(*options, "--prompt", prompt, "--seed", seed)["text"]
        for prompt in prompts
        for seed in (5, 6)
    ]
    assert [found["text"] for found in report(*many)["samples"]] == alone
    assert command(*many).stdout == f"\n\n{'-' * 40}\n\n".join(alone) + "\n"
    assert (
        command(*many, "--prompt=x").exit_code
        == command(*options, "--encoding=cp932").exit_code
        == 2
    )
    assert "is empty" in refusal(*options, "--prompts", "-", input="\n \n")


def test_no_heal_continues_the_tokens_as_typed(run):
    model, options = mlxgpt.load(run), ["--prompt=the ki", "--temperature=0", "--max-tokens=1"]
    typed = report("sample", "--model", run, *options, "--no-heal")
    assert typed["ids"] == [model.logits(model.tokenizer.encode("the ki"))[-1].argmax()]
    assert report("sample", "--model", run, *options)["ids"] != typed["ids"]


def test_a_stride_of_one_gives_every_token_a_whole_context_and_is_reported_apart(run, tmp_path):
    model, path = mlxgpt.load(run), small_runs.write_text(tmp_path, tiny.text(3, seed=5))
    ids = [model.start, *model.tokenizer.encode(path.read_text())]
    nats = [
        -np.log(reference.softmax(model.logits(ids[max(at - 12, 0) : at])[-1])[ids[at]])
        for at in range(1, len(ids))
    ]
    plain, found = (report("eval", path, "--model", run, *more) for more in ([], ["--stride=1"]))
    assert found["sliding_loss"] == pytest.approx(np.mean(nats), abs=1e-5) != plain["loss"]
    assert found.items() >= plain.items() and found["stride"] == 1
    assert "Sliding, 4 tokens apart" in command("eval", "--model", run, "--stride=4").stdout
    assert "from 1 to 12" in refusal("eval", "--model", run, "--stride=13")


def test_every_sample_fits_a_schema_or_the_command_says_that_it_was_cut_off(run, tmp_path):
    needs.module("llguidance")
    schema = {"type": "array", "items": {"enum": ["猫", 7]}, "minItems": 2, "maxItems": 3}
    (path := tmp_path / "schema.json").write_text("\ufeff" + json.dumps(schema), encoding="utf-8")
    options = ["sample", "--model", run, "--prompt", "the ", "--schema", path, "--seed", 0]
    texts = [sample["text"] for sample in report(*options, "--samples", 4)["samples"]]
    for value in (json.loads(text.removeprefix("the ")) for text in texts):
        assert len(value) in (2, 3) and set(value) <= {"猫", 7}
    model = mlxgpt.load(run)
    assert model.generate("the ", schema=schema, seed=0) == texts[0]
    assert "the " + "".join(model.stream("the ", schema=schema, seed=0)) == texts[0]

    short = command(*options, "--max-tokens", 2)
    assert short.exit_code == 1 and "cut off" in short.stderr and short.stdout.startswith("the [")
    for call in (model.generate, lambda **how: list(model.stream(**how))):
        with pytest.raises(mlxgpt.MlxgptError, match="cut off"):
            call(schema=schema, max_tokens=2)
    assert "stop string" in refusal(*options, "--stop", "]")
    path.write_text("{")
    assert "is not JSON" in command(*options).stderr
