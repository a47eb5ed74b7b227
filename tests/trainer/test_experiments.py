"""Schedules, curves, config files, repeats and branches."""

import json
import math
import shutil
from pathlib import Path

import needs
import numpy as np
import pytest
import tiny
from small_runs import Listener, command, final_bits, refusal, report, steps_saved, unhurried  # noqa: F401

import mlxgpt
from mlxgpt.store.run import Run
from tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")

FIXTURES = Path(__file__).parents[1] / "fixtures"
TRAIN = ["train", "text.txt", *tiny.FLAGS]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(tiny.text(60))


def train(**options):
    return mlxgpt.train("text.txt", **tiny.OPTIONS | options)


def settings_of(run):
    return Run(Path(run)).record().settings


@pytest.mark.parametrize(
    ("schedule", "fraction"),
    [
        ("wsd", lambda done: min(1, (1 - done) / 0.6)),
        ("linear", lambda done: 1 - done),
        ("cosine", lambda done: math.cos(math.pi * done / 2) ** 2),
        ("constant", lambda done: 1),
    ],
)
@pytest.mark.slow
def test_the_rates_follow_the_schedule_and_are_logged(schedule, fraction):
    run = train(
        steps=20, warmup=4, schedule=schedule, learning_rate=0.01, on_event=(heard := Listener())
    ).run
    steps = [event for event in heard if isinstance(event, mlxgpt.Stepped)]
    expected = [0.01 * min((n + 1) / 4, fraction(n / 20)) for n in range(20)]
    assert [step.learning_rate for step in steps] == pytest.approx(expected)
    last = [entry for entry in Run(run).history() if "train_loss" in entry][-1]
    assert (last["learning_rate"], last["tokens"]) == (pytest.approx(expected[-1]), 20 * 48)
    assert last["grad_norm"] == pytest.approx(np.mean([step.grad_norm for step in steps[10:]])) != 0
    assert f"0.01 at its peak, {schedule} schedule, 4 steps of warm-up; seed 0" in heard.notes


def test_a_short_run_has_a_curve_from_step_0_on_one_sample(monkeypatch):
    monkeypatch.setattr("mlxgpt.trainer.clock.ESTIMATE_TOKENS", 24)
    result = train(steps=20, held_out=0.3, batch_size=1)
    scored = [entry for entry in Run(result.run).history() if "scores" in entry]
    assert [entry["step"] for entry in scored] == list(range(0, 21, 2)) and scored[0]["text"]
    assert scored[0]["estimate"]["loss"] == pytest.approx(math.log(280), abs=0.05)
    assert len({entry["estimate"]["tokens"] for entry in scored}) == 1
    assert scored[-1]["scores"]["tokens"] > 4 * scored[-1]["estimate"]["tokens"]
    assert steps_saved(result.run) == [20]


def test_evaluating_and_keeping_more_changes_nothing_that_is_learned():
    usual, watched = train(steps=9).run, train(steps=9, eval_every=2, keep=9).run
    assert [e["step"] for e in Run(watched).history() if "scores" in e] == [0, 2, 4, 6, 8, 9]
    assert steps_saved(watched) == [9, 8, 6, 4, 2] and final_bits(usual) == final_bits(watched)


def test_tensorboard_reads_what_the_log_has():
    reader = needs.module("tensorboard.backend.event_processing.event_accumulator")
    needs.module("tensorboardX")
    run = Run(train(steps=20, log="tensorboard").run)
    events = reader.EventAccumulator(str(run.events)).Reload()
    for tag, name in {"train/loss": "train_loss", "train/grad_norm": "grad_norm"}.items():
        logged = {entry["step"]: entry[name] for entry in run.history() if name in entry}
        assert {e.step: e.value for e in events.Scalars(tag)} == pytest.approx(logged)
    assert events.Scalars("validation/bits_per_byte")[0].step == 0


def test_a_config_file_takes_any_option_and_flags_override_it():
    lines = [f"{name} = {value}" for name, value in tiny.OPTIONS.items()]
    lines += [
        'files = "text.txt"',
        "Learning-Rate = 1e-2",
        "minutes = 5",
        "seed = 3",
        'out = "mine"',
    ]
    Path("a.toml").write_text("\r\n".join([*lines, 'include = ["*.txt"]']), "utf-8-sig")
    found = settings_of(report("train", "--config=a.toml", "--steps=2", "--seed=4")["run"])
    assert [found[n] for n in ("learning_rate", "steps", "minutes", "seed", "width")] == [
        0.01,
        2,
        None,
        4,
        16,
    ]
    mlxgpt.train(config="a.toml", steps=2, seed=4, out="twin")
    assert settings_of("twin") == found and final_bits(Path("twin")) == final_bits(Path("mine"))
    Path("b.toml").write_text(
        "\n".join([*lines, "dry-run = true", "json = true", "as-written = true"])
    )
    forecast = command("train", "--config=b.toml", "--steps=7")
    assert json.loads(forecast.stdout)["steps"] == 7 and "as written" in forecast.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("lerning_rate = 1", "unknown key, lerning_rate. Did you mean learning-rate?"),
        ("steps = 1.5", "steps"),
        ("steps = [1, 2]", "steps"),
        ("steps: 5", "not TOML"),
        ("[train]\nsteps = 5", "top level"),
        ("batch_size = 1\nbatch-size = 2", "twice"),
        ("files = [1]", "each item a string"),
    ],
)
def test_a_fault_in_a_config_file_is_named(line, cause):
    Path("a.toml").write_text(line)
    assert cause in refusal("train", "text.txt", "--config=a.toml")
    with pytest.raises(mlxgpt.MlxgptError, match=cause.replace("?", "")):
        mlxgpt.train("text.txt", config="a.toml")
    assert not [*Path().glob("runs/*")]


def extended():
    run = train(steps=4).run
    return mlxgpt.train(out=run, resume=True, steps=9, learning_rate=0.02).run


def tuned():
    Path("pairs.csv").write_text(
        "prompt,completion\n" + "".join(f"day {n},cat\n" for n in range(30))
    )
    return mlxgpt.finetune(train(steps=2).run, "pairs.csv", steps=3, lora=2, seed=5).run


@pytest.mark.parametrize(
    "make",
    [
        lambda: train(steps=5, seed=7, dropout=0.1, preset="modern", schedule="cosine").run,
        lambda: train(minutes=0.04, preset="auto").run,
        lambda: mlxgpt.train(texts=tiny.text(60).splitlines(), steps=3, **tiny.OPTIONS).run,
        extended,
        tuned,
    ],
)
def test_a_run_is_repeated_to_the_same_weights(make):
    run = make()
    again = report(Run(run).record().command, "--config", run, "--out=again")
    assert final_bits(Path("again")) == final_bits(run) and "differ" not in again["notes"]


@pytest.mark.slow
def test_a_repeat_takes_other_settings_and_notices_other_text():
    run = train(steps=3, learning_rate=0.02).run
    other = settings_of(report("train", "--config", run, "--seed=1")["run"])
    assert other == settings_of(run) | {"seed": 1}
    Path("text.txt").write_text(tiny.text(61))
    assert "result will differ" in report("train", "--config", run)["notes"]
    assert "mlxgpt train" in refusal("finetune", "--config", run)


def test_a_run_of_format_1_is_repeated():
    shutil.copytree(FIXTURES / "resumable/train", "old")
    Path("text.txt").write_text(tiny.text(30))
    expected = json.loads((FIXTURES / "resumable/expected.json").read_text())["train"]
    mlxgpt.train(config="old", on_event=(heard := Listener()))
    assert [*heard.losses.values()][expected["step"] :] == pytest.approx(
        expected["losses"], abs=5e-3
    )


def test_a_branch_with_nothing_changed_ends_where_its_parent_did():
    parent = train(steps=8, save_every=2, keep=9, dropout=0.1).run
    words = ["train", "--from", parent / "checkpoints/step-4"]
    same, slower = report(*words), report(*words, "--learning-rate=0.0001", "--optimizer=adamw")
    assert final_bits(Path(same["run"])) == final_bits(parent) != final_bits(Path(slower["run"]))
    assert "starts afresh" in slower["notes"] and steps_saved(parent) == [8, 6, 4, 2]
    assert report(*words, "--resume", "--out", same["run"], "--steps=10")["step"] == 10
    assert "cannot change" in refusal(*words, "--width=32")
    assert "larger --steps" in refusal("train", "--from", parent)
    assert "mlxgpt finetune" in refusal("train", "--from", shutil.copytree(words[-1], "alone"))


@pytest.mark.parametrize("words", [["train", "--from"], ["sample", "--model"]])
def test_a_checkpoint_that_was_not_kept_is_answered_with_those_that_were(words):
    run = train(steps=6, save_every=2).run
    said = refusal(*words, run / "checkpoints/step-2")
    assert "has no checkpoint step-2. It has step-6, step-4." in said


@pytest.mark.slow
def test_a_branch_learns_more_text_with_the_same_tokenizer():
    parent = train(steps=4).run
    Path("more.txt").write_text("吾輩は犬である。" * 200)
    branch = mlxgpt.train("text.txt", "more.txt", branch_from=parent, steps=9)
    assert mlxgpt.load(branch.run).tokenizer == mlxgpt.load(parent).tokenizer
    assert branch.tokens_seen == 9 * 48 and len(settings_of(branch.run)["files"]) == 2
    assert mlxgpt.train(out=branch.run, resume=True, steps=11).step == 11


@pytest.mark.slow
def test_a_tokenizer_file_and_an_mlp_width_are_trained_with():
    words = ["tokenizer", "train", "text.txt", "--out=t.json", "--vocab-size=270", "--split=gpt2"]
    assert command(*words).exit_code == 0
    flags = [flag for flag in TRAIN if "vocab" not in flag] + ["--tokenizer=t.json", "--steps=2"]
    run = report(*flags, "--mlp-width=22")["run"]
    model = mlxgpt.load(run)
    assert (model.tokenizer, model.config.mlp_width) == (Tokenizer.load("t.json"), 22)
    assert "Leave out --vocab-size" in refusal(*flags, "--vocab-size=300")
    assert final_bits(Path(report("train", "--config", run)["run"])) == final_bits(Path(run))
    Path("t.json").unlink()
    assert report("train", "--resume", "--out", run, "--steps=3")["step"] == 3


def test_info_and_help_show_real_settings():
    run = train(steps=1, seed=9).run
    assert report("info", "--model", run)["settings"]["seed"] == 9
    assert "seed=9" in command("info", "--model", run).stdout
    sizes = [flag for flag in tiny.FLAGS if "batch" not in flag]
    assert report("info", "--preset=mini", *sizes)["parameters"] == report("info")["parameters"]
    shown = " ".join(command("train", "--help").stdout.split())
    used = report("train", "text.txt", "--steps=1", "--context=12", "--layers=1", "--width=16")[
        "run"
    ]
    assert f"learning rate. [default: {settings_of(used)['learning_rate']}]" in shown


def test_a_run_records_that_its_code_was_edited(monkeypatch):
    plain = mlxgpt.train("text.txt", **tiny.OPTIONS, steps=1).run
    with monkeypatch.context() as patch:
        patch.setattr("mlxgpt.backend.edits.edited_code", lambda: {"model/loss.py:f": "abc"})
        edited = report("train", "text.txt", *tiny.FLAGS, "--steps=1")
        assert "Warning: This run uses your edits to model/loss.py:f." in edited["notes"]
        assert "--from" in refusal("train", "--resume", plain, "--steps=2")
    groups = mlxgpt.compare(plain, edited["run"])
    assert [group.settings["edited"] for group in groups] == [[], ["model/loss.py:f@abc"]]
    assert "your code does not have" in report("sample", "--model", edited["run"])["notes"]
