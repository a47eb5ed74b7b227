"""A run's length, pauses and forecast, on a clock that moves only as the work says."""

from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import TEXT, Listener

from mlxgpt.config import TrainConfig
from mlxgpt.distributed.world import World
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.build import new_model
from mlxgpt.model.loss import next_token_loss
from mlxgpt.store.run import Run
from mlxgpt.trainer import clock
from mlxgpt.trainer.driver import new_run, resumed_run
from mlxgpt.trainer.events import Evaluated, Stepped
from mlxgpt.trainer.job import Job
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.parallel import CompiledStep
from mlxgpt.trainer.session import fit
from mlxgpt.trainer.settings import DataConfig, Settings
from tokenizer import Tokenizer

TOKENIZER = Tokenizer.train([TEXT], 256, split="none")
STEP_TOKENS, READING, COMPILING, SAVING = 600, 7, 11, 0.2


@pytest.fixture
def session(tmp_path, monkeypatch):
    """One session of a run whose steps do nothing but take their time."""
    now, prune = SimpleNamespace(seconds=0.0), Run.prune
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now.seconds))

    def run_once(
        each=1.0,
        scored=9000,
        closing=0,
        loss=1.0,
        classes=0,
        lora=None,
        stop_at=None,
        resume=False,
        **options,
    ):
        facts = SimpleNamespace(rates=[], saves=[], evaluating=0.0, heard=Listener(stop_at))
        now.seconds += 10_000  # The time between sessions does not count.
        machine = Machine(started=now.seconds)
        now.seconds += READING

        def update(self, batch, rate):
            now.seconds += each + COMPILING * (not facts.rates)
            facts.rates.append(rate)
            return mx.array(loss), mx.array(1.0)

        def evaluate(rows, last, every):
            tokens = scored / every + (closing or 0.4 * scored) * last
            seconds = tokens / STEP_TOKENS * each / (2 if lora else 3)
            now.seconds += seconds + 2 * (not facts.evaluating and not last)  # compiling
            facts.evaluating += seconds
            return {"loss": 1 / (1 + len(facts.rates))}

        def after_saving(run, keep):
            now.seconds += SAVING
            facts.saves.append(now.seconds - machine.started)
            prune(run, keep)

        monkeypatch.setattr(CompiledStep, "__call__", update)
        monkeypatch.setattr(Run, "prune", after_saving)
        model = new_model(tiny.config("mini", vocab_size=256, layers=1, classes=classes, lora=lora))
        batch = {"inputs": np.zeros((1, STEP_TOKENS))}
        model = LanguageModel(model, TOKENIZER)
        job = Job(
            model,
            next_token_loss,
            lambda step: batch,
            evaluate,
            scored,
            model.context,
            epoch_rows=1,
            closing_tokens=closing,
        )
        if resume:
            recipe = SimpleNamespace(command="fake", settings_type=Settings)
            with resumed_run(recipe, tmp_path, options, World(), print) as (run, settings):
                facts.result = fit(job, run, settings, machine, facts.heard)
        else:
            training = TrainConfig(**{"steps": None, "learning_rate": 1.0} | options)
            with new_run("fake", settings := Settings(training, DataConfig()), tmp_path) as run:
                facts.result = fit(job, run, settings, machine, facts.heard)
        facts.seconds = now.seconds - machine.started
        return facts

    return run_once


def require_whole_schedule(rates):
    peak = int(np.argmax(rates))
    assert rates[0] < 0.2 and rates[peak] == 1 and 0 < rates[-1] < 0.03
    assert (np.diff(rates[: peak + 1]) > 0).all()
    assert np.diff(rates[peak:]).min() > -0.1 and np.diff(rates[peak:]).max() < 0.02


@pytest.mark.parametrize(("minutes", "each", "scored"), [(1, 0.1, 6000), (5, 1, 0), (60, 9, 9000)])
def test_minutes_end_on_time_with_the_schedule_complete(session, minutes, each, scored):
    facts = session(each, scored, minutes=minutes)
    assert facts.result.finished and facts.seconds == pytest.approx(60 * minutes, rel=0.02)
    require_whole_schedule(facts.rates)


@pytest.mark.parametrize("lora", [None, 2])
@pytest.mark.parametrize("scored", [0, 3000, 36_000])
def test_minutes_leave_time_for_a_long_last_evaluation(session, lora, scored):
    facts = session(each=4, scored=scored, closing=16_000, minutes=15, lora=lora)
    assert facts.seconds == pytest.approx(900, rel=0.02)


def test_minutes_span_sessions_and_can_be_extended(session):
    first, second = session(minutes=5, stop_at=150), session(resume=True)
    assert first.seconds + second.seconds == pytest.approx(300, rel=0.02)
    assert second.result.finished and second.rates[0] < first.rates[-1] and second.rates[-1] < 0.03
    assert session(resume=True, minutes=4).rates == []
    third = session(resume=True, minutes=8)
    assert third.seconds == pytest.approx(180, rel=0.03)
    assert third.rates[0] < 0.2 < max(third.rates) and third.rates[-1] < 0.03


def test_minutes_that_preparing_uses_up_still_give_a_model_and_say_why(session):
    facts = session(minutes=0.1)
    assert facts.result.finished and facts.result.best_checkpoint.name == "step-2"
    assert "Give more --minutes" in facts.heard.notes


def test_steps_or_minutes_whichever_end_first(session):
    facts = session(steps=200, minutes=60)
    assert facts.result.step == 200
    require_whole_schedule(facts.rates)


@pytest.mark.parametrize(
    "how",
    [
        dict(steps=8, each=5, scored=30_000),
        dict(steps=50, scored=60_000),
        dict(steps=400, each=0.1),
        dict(steps=300, each=40, scored=600),
        dict(steps=40, save_every=1),
    ],
    ids=str,
)
def test_the_time_is_forecast_once_and_early_and_evaluations_are_cheap(session, how):
    facts = session(**how)
    (line,) = [line for line in facts.heard.notes.splitlines() if "should take" in line]
    number, unit = line.partition("about ")[2].split()[:2]
    forecast = float(number) * {"seconds": 1, "minutes": 60, "hours": 3600}[unit]
    assert forecast == pytest.approx(facts.seconds, rel=0.1)
    before = facts.heard[: [getattr(event, "text", "") for event in facts.heard].index(line)]
    assert sum(isinstance(event, Stepped) for event in before) <= max(5, how["steps"] // 7)
    assert facts.result.tokens_per_second == pytest.approx(STEP_TOKENS / how.get("each", 1), 0.2)
    *_, last = evaluations = [event for event in facts.heard if isinstance(event, Evaluated)]
    assert last.step == how["steps"]
    assert evaluations[0].step == 0 and 2 < len(evaluations) <= 31
    whole = [event for event in evaluations[1:-1] if not event.sampled]
    assert len(whole) * how.get("scored", 9000) / 3 < 0.05 * facts.result.tokens_seen


@pytest.mark.parametrize(("steps", "each", "longest"), [(300, 1, 65), (400, 30, 660)])
def test_a_run_is_saved_often_even_if_evaluating_is_too_dear(session, steps, each, longest):
    saves = session(each, scored=10**6, steps=steps).saves
    assert np.diff([0, *saves[:-1]]).min() > 25 and np.diff([0, *saves[:-1]]).max() < longest
    assert saves[-2] > 0.75 * steps * each


@pytest.mark.parametrize(
    ("loss", "classes", "line"),
    [
        (5.5, 0, "First loss 5.5000; guessing evenly would give ln V = 5.5452."),
        (3.0, 0, "First loss 3.0000."),
        (5.5, 200, "First loss 5.5000."),
    ],
)
def test_ln_v_stands_only_beside_the_loss_of_an_untrained_language_model(
    session, loss, classes, line
):
    assert line in session(steps=1, loss=loss, classes=classes).heard.notes.splitlines()
