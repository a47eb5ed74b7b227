"""Plain text does a chat model no harm, and a short text gets many steps."""

import json

import chatting
import needs
import numpy as np
import pytest
from handbook import CHAPTERS, as_text
from small_runs import Listener, final_bits, unhurried, write_text  # noqa: F401

import mlxgpt
from mlxgpt.jobs import rehearsal
from mlxgpt.jobs.finetune_settings import default_sizes
from mlxgpt.store.run import Run
from mlxgpt.trainer.job import Job

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")


@pytest.fixture(scope="module")
def chatter(on_cpu, unhurried):  # noqa: F811
    """It replies "my cat" to anything."""
    rows = [{"messages": chatting.turns(text, "my cat")} for text in rehearsal.REQUESTS]
    options = dict(steps=60, learning_rate=0.02, held_out=0, dropout=0, batch_size=4, warmup=2)
    return mlxgpt.finetune(
        chatting.model(), chatting.write_rows("chats.jsonl", rows), **options
    ).run


def test_a_model_still_ends_its_turn_which_it_would_not_without_rehearsal(
    chatter, tmp_path, monkeypatch
):
    def reply_after(out):
        options = dict(steps=100, context=48, batch_size=4, learning_rate=0.01, held_out=0)
        run = mlxgpt.finetune(chatter, write_text(tmp_path), out=tmp_path / out, **options).run
        model = mlxgpt.load(run)
        return mlxgpt.chat(model).send("Is it late?", temperature=0, max_tokens=20)

    assert reply_after("with") == "my cat"
    monkeypatch.setattr(rehearsal, "REQUESTS", ())
    assert reply_after("without") != "my cat"


def test_a_run_resumes_with_the_replies_that_it_began_with(chatter, tmp_path, monkeypatch):
    text, options = write_text(tmp_path), dict(steps=6, context=48, batch_size=3, lora=2)
    mlxgpt.finetune(chatter, text, out=tmp_path / "whole", **options)
    mlxgpt.finetune(chatter, text, out=tmp_path / "run", on_event=Listener(2), **options)
    assert "my cat" in Run(tmp_path / "run").record().settings["rehearsal"][0]
    monkeypatch.setattr(rehearsal, "REQUESTS", ())
    mlxgpt.finetune(out=tmp_path / "run", resume=True)
    assert final_bits(tmp_path / "run") == final_bits(tmp_path / "whole")


def test_no_row_of_text_is_skipped_and_only_replies_are_scored():
    def text_at(step):
        rows = np.repeat(1000 + np.arange(step * 3, step * 3 + 3)[:, None], 60, axis=1)
        return {"inputs": rows, "targets": rows, "weights": np.ones((3, 60))}

    model, turns = chatting.model(), json.dumps(chatting.turns("Hi", "my cat"))
    job = Job(model, print, text_at, print, 0, longest=60, epoch_rows=9)
    job = rehearsal.with_rehearsal(job, model, [turns], 0)
    batches = [job.batch_at(step) for step in range(4)]
    inputs, targets, weights = (np.concatenate([b[name] for b in batches]) for name in batches[0])
    assert job.epoch_rows == 12 and [n for n in inputs[:, 0] if n >= 1000] == [*range(1000, 1009)]
    assert model.tokenizer.decode(targets[3][weights[3] > 0].tolist()) == "my cat<|im_end|>"
    assert (inputs[3, 1:] == targets[3, :-1]).all()


@pytest.mark.parametrize(
    ("size", "sizes"),
    [(3000, (128, 2)), (60_000, (128, 4)), (150_000, (256, 5)), (10**6, (256, 8))],
)
def test_a_shorter_text_gets_smaller_batches(corpus_of, size, sizes):
    assert tuple(default_sizes(corpus_of("x" * size), "text", 8192, None).values()) == sizes


@pytest.mark.oracle
def test_smollm2_still_chats_after_a_short_handbook(tmp_path):
    needs.hub()
    text = write_text(tmp_path, "\n".join(as_text(*chapter) for chapter in CHAPTERS.values()))
    result = mlxgpt.finetune(
        "HuggingFaceTB/SmolLM2-135M-Instruct", text, lora=8, out=tmp_path / "run"
    )
    assert result.step == 100 and result.best_scores["loss"] < result.initial_scores["loss"]
    chat = mlxgpt.chat(Run(result.run).checkpoints()[0])
    assert "Paris" in chat.send("What is the capital of France?", temperature=0)
    assert chat.finish_reason == "stop"
