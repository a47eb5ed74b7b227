"""The run that the explorer follows: its checkpoints, its log, and a new run in its folder."""

import json
import shutil

import numpy as np
import pytest
import small_runs
from looked_into import QUESTION, ask, saved, send, serving

import mlxgpt
from mlxgpt.explorer.source import CURVE_POINTS, Explored
from mlxgpt.model.build import weights_of
from mlxgpt.store.run import Run


def near(expected):
    return pytest.approx(expected, abs=2e-4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    small_runs.train(small_runs.write_text(folder), folder / "run", steps=12, seed=5)
    return folder / "run"


def test_a_run_is_followed_as_it_trains_from_the_weights_that_the_page_calls_untrained(tmp_path):
    folder, seen = tmp_path / "run", {}

    def watch(event):
        if getattr(event, "step", None) == 1 and not seen:
            seen["explored"] = Explored(folder, None, print)
            seen["first"] = seen["explored"].news()

    # At this rate the weights stay where they began.
    options = dict(steps=12, seed=5, learning_rate=1e-12, on_event=watch)
    small_runs.train(small_runs.write_text(tmp_path), folder, **options)
    explored, first = seen["explored"], seen["first"]
    assert first["step"] == 0 and all(step == 0 for step, _ in first["samples"])
    assert small_runs.TEXT.startswith(first["prompt"]) and len(first["prompt"]) >= 10

    last, trained = explored.news(), mlxgpt.load(folder)
    assert last["step"] == trained.step > 0 and last["training"][0][0] == 1
    assert last["held_out"][-1][0] == last["samples"][-1][0] == 12
    began = Explored(folder, None, print).subject(trained=False).network
    assert np.array(began.tokens.weight) == near(np.array(trained.network.tokens.weight))


def test_a_new_checkpoint_is_taken_up_and_a_damaged_one_is_not(run, tmp_path):
    folder, notes = small_runs.copy(run, tmp_path), []
    with serving(folder, note=notes.append) as server:
        tokenizer, sizes = mlxgpt.load(folder).tokenizer, vars(mlxgpt.load(folder).config)
        for checkpoint in Run(folder).checkpoints():
            checkpoint.rename(tmp_path / checkpoint.name)
        later = saved(Run(folder).checkpoint_folder(20), tokenizer=tokenizer, step=20, **sizes)
        assert ask(server, "model")["step"] == 20
        saved(Run(folder).checkpoint_folder(30), tokenizer=tokenizer, step=30, seed=1, **sizes)
        (Run(folder).checkpoint_folder(30) / "model.safetensors").write_bytes(b"cut")
        assert ask(server, "model")["step"] == ask(server, "model")["step"] == 20
        found = ask(server, "forward", prompt="a")["logits"]
    assert found == near(later.logits([97])[-1])
    assert len(notes) == 1 and notes[0].startswith("Staying at step 20.")


def test_the_untrained_model_has_the_head_start_that_its_run_began_with(tmp_path):
    sizes = dict(
        preset="modern", width=32, layers=2, heads=2, induction_head=True, word_vectors=True
    )
    small_runs.train(
        small_runs.write_text(tmp_path), tmp_path / "run", steps=1, learning_rate=1e-12, **sizes
    )
    explored = Explored(tmp_path / "run", None, print)
    began, ended = (weights_of(explored.subject(trained).network) for trained in (False, True))
    assert all(np.allclose(began[name], ended[name], atol=1e-6) for name in ended)


def test_the_samples_are_those_that_the_run_logged_and_no_others(run, tmp_path):
    folder = small_runs.copy(run, tmp_path)
    entries = [entry for entry in Run(folder).history() if entry["step"]]
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, entries)))
    logged = [[entry["step"], entry["text"]] for entry in entries if "text" in entry]
    assert Explored(folder, None, print).news()["samples"] == logged != []


def test_a_deleted_run_is_shown_as_it_was_until_another_is_ready_in_its_folder(run, tmp_path):
    folder = small_runs.copy(run, tmp_path)
    with serving(folder) as server:
        old, pinned = ask(server, "model"), Explored(Run(folder).checkpoints()[0], None, print)
        shutil.rmtree(folder)
        assert ask(server, "model") == old | {"gone": True}
        small_runs.train(small_runs.write_text(tmp_path, small_runs.TEXT.upper()), folder, steps=3)
        new = ask(server, "model")
        assert (new["step"], new["gone"], new["held_out"][-1][0]) == (3, False, 3)
        assert new["vocabulary"] != old["vocabulary"] and new["instance"] != old["instance"]
        assert pinned.news()["training"] == old["training"]
        for name in ("instance", "step"):
            question = json.dumps(QUESTION | {name: old[name]})
            status, answer = send(server, "POST", "/api/forward", question)
            assert (status, json.loads(answer)["code"]) == (400, "changed")
            assert ask(server, "forward", **{name: new[name]})["tokens"]


def test_a_learning_step_changes_neither_the_model_nor_its_files(run):
    files = small_runs.contents(run)
    with serving(run) as server:
        before, step = ask(server, "forward"), ask(server, "learning")
        assert np.array_equal(ask(server, "forward")["logits"], before["logits"])
    assert step["labels"] == [token["label"] for token in before["tokens"]] and before["unread"]
    assert step["losses"] == near(before["losses"])
    assert min(np.mean(each["losses"]) for each in step["updates"]) < np.mean(step["losses"]) - 0.1
    assert small_runs.contents(run) == files


def test_a_long_log_is_thinned_and_its_nonsense_left_out(run, tmp_path):
    folder = small_runs.copy(run, tmp_path)
    entries = [{"step": step, "train_loss": 1 / step} for step in range(13, 5001)]
    entries += [{"step": 5001, "train_loss": loss} for loss in (float("nan"), "x", None)]
    with (folder / "metrics.jsonl").open("a") as log:
        log.write("\n".join(map(json.dumps, entries)) + '\n{"step": 50')
    curve = Explored(folder, None, print).news()["training"]
    assert len(curve) <= CURVE_POINTS + 1 and (curve[0][0], curve[-1]) == (1, [5000, 1 / 5000])
