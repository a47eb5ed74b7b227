"""`mlxgpt sample` and `mlxgpt bench`, as a user runs them."""

from dataclasses import replace

import pytest
import small_runs
import tiny
from small_runs import command, process, refusal, report

import mlxgpt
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
