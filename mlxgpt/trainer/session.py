"""Train a job in its run's folder: step, pause to evaluate and save, and stop when asked."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from statistics import fmean

import mlx.core as mx

from mlxgpt.backend.device import advice_for, peak_memory
from mlxgpt.backend.lanes import sharing_cores
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, time_in_words
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import trainable_weights
from mlxgpt.records import Json
from mlxgpt.sizes import count_parameters, count_trainable
from mlxgpt.store.checkpoint import CheckpointManifest
from mlxgpt.store.run import Run
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.advice import how_to_recover, how_to_resume, warnings_on
from mlxgpt.trainer.clock import Clock
from mlxgpt.trainer.events import Evaluated, OnEvent, Stepped, TrainResult, notes_to
from mlxgpt.trainer.interrupts import Listener, stop_requests
from mlxgpt.trainer.job import Job, RewardFailed
from mlxgpt.trainer.log import Log
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.restore import restore
from mlxgpt.trainer.settings import Settings
from mlxgpt.trainer.stepping import Diverged, StepResult, require_finite, run_steps
from mlxgpt.training.loop import lr_schedule

LOG_EVERY = 10  # steps
OVERFIT_MARGIN, LOSS_NOISE = 1.01, 0.005  # Near 0, a loss moves by more than 1% by chance.
UNTRAINED_MARGIN = 0.5  # a first loss this near ln V is that of a model that knows nothing yet
# The time is forecast after this many timed steps, and these seconds or a tenth of the run.
FORECAST_STEPS, FORECAST_SECONDS = 3, 5


def fit(job: Job, run: Run, settings: Settings, machine: Machine, on_event: OnEvent) -> TrainResult:
    """Train from the run's last whole checkpoint, or from the start, until done or stopped."""
    session = Session(job, run, settings, machine, on_event)
    with (
        closing(session.log),
        machine.reserved(session.plan),
        stop_requests(session.listener.ask_to_stop),
    ):
        try:
            session.train()
        except KeyboardInterrupt:
            session.note(f"Stopped without saving.{how_to_resume(session.command, run)}")
            raise
        except Diverged as error:
            lower = min(session.config.learning_rate / 3, job.default_lr)
            raise Diverged(f"{error} {how_to_recover(session.command, run, lower)}") from None
        except (RuntimeError, MemoryError) as error:
            if (advice := advice_for(str(error))) is None:
                raise
            raise MlxgptError(advice + how_to_resume(session.command, run)) from error
    if failure := session.failure:
        step = session.clock.step  # A run ends with a step, so it cannot resume at its last.
        more = f" --steps {step + 1}" if step == session.config.steps else ""
        raise MlxgptError(f"{failure}{how_to_resume(session.command, run)}{more}") from failure
    if session.listener.failure:
        raise session.listener.failure
    result = session.result()
    for warning in warnings_on(result):
        notes_to(on_event)(Caution(warning))
    return result


def has_risen(loss: float, lowest: float) -> bool:
    return loss > max(OVERFIT_MARGIN * lowest, lowest + LOSS_NOISE)


class Session:
    """One process's part of a run: segments of steps, with a pause after each."""

    def __init__(
        self, job: Job, run: Run, settings: Settings, machine: Machine, on_event: OnEvent
    ) -> None:
        self.job, self.run, self.machine, self.config = job, run, machine, settings.training
        self.listener = Listener(on_event)
        self.note = notes_to(self.listener)
        self.plan = job.plan(machine, self.config)
        self.update = machine.step_for(job.model.network, job.loss_fn, self.config, self.plan)
        job.prepare(self.plan.micro_batch)
        step, self.progress, self.scores = restore(run, settings, self.update, self.note)
        self.clock = Clock(self.config, step, self.progress, machine.started, job, self.plan)
        self.command = run.record().command
        self.log = Log(run, self.config, step)
        rates = run.rates()[: settings.replayed_steps or 0].tolist()
        self.replayed = machine.world.all_gather(rates)[0]  # Only rank 0 has them on resuming.
        self.unlogged: list[dict[str, float]] = []
        self.batches: dict[int, Batch] = {}  # the next step's
        self.failure: RewardFailed | None = None
        self.unsaved_rates: list[float] = []
        self.pause_for = ""  # why the last segment ended
        self.forecast_given = False

    def train(self) -> None:
        job, config, clock = self.job, self.config, self.clock
        if not self.progress.finished:
            shapes = job.batch_shapes(config)
            for line in self.machine.describe(job.model.config, shapes, config, self.plan):
                self.note(line)
            if config.minutes is None:
                self.note_passes(math.inf)
        if clock.step == 0 and job.pretrained and job.evaluation_tokens:
            self.progress.initial_scores = self.evaluate()
        elif clock.step == 0 and not job.pretrained:
            (self.evaluate if config.eval_every else self.estimate)()
        while not self.progress.finished and self.pause_for != "stop":
            with sharing_cores(self.update.lanes):
                for result in run_steps(self.update, self.batches.pop, self.segment(), config.seed):
                    clock.tick(result, last_of_segment=bool(self.pause_for))
                    self.after_step(result)
            if clock.step > clock.saved.step:
                try:
                    self.pause()
                except RewardFailed as error:  # in an evaluation
                    self.failure, self.pause_for = error, "stop"
                    self.pause()

    def segment(self) -> Iterator[tuple[int, float]]:
        """Steps and their learning rates, until there is a reason to pause."""
        step = first = self.clock.step
        while True:
            done = self.clock.fraction_done(step)
            reason = self.clock.reason_to_pause(step, done) if step > first else ""
            if step > first and (why := self.job.reason_to_end()):
                reason = "end"
                self.note(Caution(why))
            # Rank 0's clock counts for all ranks, and any of them may ask to stop.
            views = self.machine.world.all_gather([done, reason, self.listener.wants_stop])
            done, self.pause_for, _ = views[0]
            # A run that has no step yet takes one, so that there is a checkpoint to continue from.
            if self.pause_for != "end" and step and any(stop for *_, stop in views):
                self.pause_for = "stop"
                self.listener.ask_to_stop()
            if self.pause_for:
                return
            try:
                self.batches[step] = self.job.batch_at(step)
            except RewardFailed as error:  # The steps so far are sound, and are saved.
                self.failure, self.pause_for = error, "stop"
                return
            fraction = lr_schedule(step - self.progress.warm_from, done, self.config)
            lr = self.config.learning_rate * fraction
            yield step, self.replayed[step] if step < len(self.replayed) else lr
            step += 1

    def after_step(self, result: StepResult) -> None:
        clock, model, loss = self.clock, self.job.model.config, result.loss
        report = self.job.report(result.step - 1)
        if clock.step == 1:
            guess = math.log(model.vocab_size)
            untrained = (
                not (model.classes or self.job.pretrained) and abs(loss - guess) < UNTRAINED_MARGIN
            )
            beside = f"; guessing evenly would give ln V = {guess:.4f}" if untrained else ""
            if not report.metrics:
                self.note(f"First loss {loss:.4f}{beside}.")
            if self.config.minutes and clock.seconds() > 60 * self.config.minutes / 2:
                spent = time_in_words(clock.seconds())
                self.note(
                    Caution(
                        f"Preparing took {spent}, most of the time allowed. Give more --minutes."
                    )
                )
        metrics = {f"train_{name}": value for name, value in report.metrics.items()}
        self.unlogged.append({"train_loss": loss, "grad_norm": result.grad_norm} | metrics)
        self.unsaved_rates.append(result.lr)
        if clock.step == 1 or clock.step % LOG_EVERY == 0:
            means = {name: fmean(each[name] for each in self.unlogged) for name in self.unlogged[0]}
            self.record(means | {"learning_rate": result.lr} | report.examples)
            self.unlogged.clear()
        done, left = clock.fraction_done(clock.step), clock.seconds_left()
        if not self.forecast_given and left is not None and len(clock.recent) >= FORECAST_STEPS:
            self.forecast(left)
        speed, rate, norm = clock.tokens_per_second(), result.lr, result.grad_norm
        self.listener(Stepped(clock.step, loss, done, speed, left, rate, norm, **vars(report)))

    def record(self, entry: Json) -> None:
        place = {"tokens": self.progress.tokens_seen, "seconds": round(self.clock.seconds(), 3)}
        self.log({"step": self.clock.step} | entry | place)

    def forecast(self, left: float) -> None:
        clock = self.clock
        if clock.timed_seconds >= min(FORECAST_SECONDS, (left - clock.closing_seconds()) / 10):
            total, self.forecast_given = time_in_words(clock.seconds() + left), True
            self.note(f"The run should take about {total} in all, evaluations included.")
            if self.config.minutes is not None:
                training = max(left - clock.closing_seconds(), 0)
                self.note_passes(
                    self.progress.tokens_seen + training * (clock.tokens_per_second() or 0)
                )

    def note_passes(self, tokens: float) -> None:
        """For a run of so many tokens, or fewer if its steps end it."""
        most = (self.config.steps or math.inf) * self.job.batch_shapes(self.config).mean_tokens
        for line in self.job.passes(min(tokens, most)):
            self.note(line)

    def pause(self) -> None:
        if self.pause_for == "estimate":
            self.estimate()
            return
        weights = trainable_weights(self.job.model.network)
        # The last update came after the last loss. Weights that it broke must not be saved.
        size = mx.stack([mx.square(weight).sum() for weight in weights.values()]).sum()
        require_finite(self.clock.step, float(size))
        self.progress.finished = self.pause_for == "end"
        self.scores = self.evaluate() if self.pause_for in ("end", "evaluate") else {}
        if self.pause_for == "save" and self.estimates_instead():
            self.estimate()
        if self.machine.world.rank == 0:
            self.save(weights)
        self.clock.after_save()

    def estimates_instead(self) -> bool:
        """Whether the curve is due a point at a pause that is for saving."""
        clock = self.clock
        due = not self.config.eval_every and clock.wants_estimate(clock.fraction_done(clock.step))
        return bool(self.machine.world.all_gather(due and self.job.evaluation_tokens > 0)[0])

    def evaluate(self) -> dict[str, float]:
        job, step = self.job, self.clock.step
        rows, thinning = self.plan.micro_batch, self.clock.thinning
        scores = job.evaluate(rows, self.progress.finished, 1)
        require_finite(step, *scores.values())
        entry: Json = {"scores": scores} | ({"text": job.sample()} if job.sample else {})
        if thinning > 1 and not self.config.eval_every:  # so that the whole curve is on one sample
            entry["estimate"] = job.evaluate(rows, False, thinning)
        self.record(entry)
        self.listener(Evaluated(step, scores))
        self.clock.after_evaluation()
        return scores

    def estimate(self) -> None:
        """A point for the curve. It has no say in which checkpoint is the best."""
        job, step, thinning = self.job, self.clock.step, self.clock.thinning
        scores = job.evaluate(self.plan.micro_batch, False, thinning)
        require_finite(step, *scores.values())
        entry: Json = {"scores": scores} | ({"estimate": scores} if thinning > 1 else {})
        self.record(entry | ({"text": job.sample()} if job.sample and step == 0 else {}))
        self.listener(Evaluated(step, scores, sampled=thinning > 1))
        self.clock.after_estimate()

    def save(self, weights: Arrays) -> None:
        model, step = self.job.model, self.clock.step
        length = self.config.steps, self.config.minutes
        progress = replace(self.progress, seconds=self.clock.seconds(), length=length)
        manifest = CheckpointManifest(
            model.config, step, self.scores, model.details, progress, base=model.base
        )
        self.run.log_rates(step - len(self.unsaved_rates), self.unsaved_rates)
        self.unsaved_rates.clear()
        try:
            self.run.save(
                manifest, model.tokenizer, weights, self.update.optimizer.saved(), self.config.keep
            )
        except MlxgptError as error:
            raise MlxgptError(f"{error}{how_to_resume(self.command, self.run)}") from error

    def result(self) -> TrainResult:
        best, scored = next(iter(self.run.best_first()), None), self.run.scored()
        losses = [found.scores["loss"] for found in scored.values() if "loss" in found.scores]
        return TrainResult(
            run=self.run.folder,
            finished=self.progress.finished,
            step=self.clock.step,
            parameters=count_parameters(self.job.model.config),
            trainable_parameters=count_trainable(self.job.model.config),
            vocab_size=self.job.model.config.vocab_size,
            tokens_seen=self.progress.tokens_seen,
            tokens_per_second=self.clock.tokens_per_second(),
            initial_loss=self.progress.initial_loss,
            scores=self.scores,
            initial_scores=self.progress.initial_scores or {},
            best_checkpoint=best,
            best_scores=scored[best].scores if best in scored else {},
            overfitted=bool(losses) and has_risen(losses[0], min(losses)),
            peak_memory=peak_memory(),
            forecast_memory=int(self.plan.peak),
        )
