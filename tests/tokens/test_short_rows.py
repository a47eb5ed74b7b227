"""Most steps take short rows, and every eighth the whole context."""

import numpy as np
import pytest
import tiny
from small_runs import final_bits, refusal, report, train, unhurried, write_text  # noqa: F401

import mlxgpt
from mlxgpt.tokens.short_rows import Shapes, with_short_rows
from mlxgpt.tokens.windows import window_batches

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_each_kind_of_step_reads_every_window_once_before_any_twice():
    ids, shapes = np.arange(1000), Shapes.of(3, 20, 7)
    batch_at = with_short_rows(lambda *sizes: window_batches(ids, *sizes, seed=0), shapes)
    batches = [batch_at(step)["inputs"] for step in range(48)]
    assert [batch.shape for batch in batches] == ([(3, 7)] * 7 + [(2, 20)]) * 6
    assert sum(batch.size for batch in batches) // 48 == shapes.mean_tokens
    for length in (7, 20):
        read = np.concatenate([batch.ravel() for batch in batches if batch.shape[1] == length])
        assert len(set(read)) == len(read)


def test_the_plan_the_epochs_and_the_model_follow_it(tmp_path):
    flags = [write_text(tmp_path, tiny.text(60)), *tiny.FLAGS, "--preset=modern", "--held-out=0"]
    result = report("train", *flags, "--short-context=5", "--epochs=1", "--out", tmp_path / "run")
    assert "4 × 5 tokens, or 2 × 12 in one step of 8" in result["notes"]
    model = mlxgpt.load(tmp_path / "run")
    length = len(model.tokenizer.encode(tiny.text(60)))
    assert result["tokens_seen"] == pytest.approx(length, rel=0.06)
    assert (model.context, model.config.rope_base) == (12, 100_000)
    assert "below the context of 12" in refusal("train", *flags, "--short-context=12")


@pytest.mark.slow
@pytest.mark.usefixtures("unhurried")
def test_a_run_with_all_that_auto_adds_resumes_and_repeats_bit_for_bit(tmp_path):
    text, runs = write_text(tmp_path), [tmp_path / name for name in "abc"]
    options = dict(preset="modern", short_context=5, word_vectors=True, optimizer="normuon")
    options |= dict(split="qwen2", token_noise=0.1, steps=18, save_every=6, keep=3)
    train(text, runs[0], **options)
    mlxgpt.train(config=runs[0], out=runs[1])
    mlxgpt.train(branch_from=runs[0] / "checkpoints/step-6", out=runs[2])
    assert final_bits(runs[0]) == final_bits(runs[1]) == final_bits(runs[2])
