"""Train a job in its run's folder: step, pause to evaluate and save, and stop when asked."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import asdict, replace

import mlx.core as mx
from mlx.utils import tree_map

from mlxgpt.backend.device import advice_for, kept_awake, peak_memory
from mlxgpt.config import TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.model.build import weights_of
from mlxgpt.sizes import count_parameters
from mlxgpt.store.checkpoint import Manifest
from mlxgpt.store.run import Run
from mlxgpt.training.loop import Diverged, require_finite, train
from mlxgpt.units import time_in_words
from mlxgpt.workflows.announce import plan_lines
from mlxgpt.workflows.clock import Clock
from mlxgpt.workflows.events import Evaluated, Report, Stepped, TrainResult, notes_to
from mlxgpt.workflows.interrupts import Listener, stop_requests
from mlxgpt.workflows.job import Job, Machine
from mlxgpt.workflows.restore import restore
from mlxgpt.workflows.runs import Settings, pick, resume_command

LOG_EVERY = 10  # steps
OVERFIT_MARGIN = 1.01
UNTRAINED_MARGIN = 0.5  # a first loss this near ln V is that of a model that knows nothing yet
# The time is foretold after this many timed steps, and these seconds or a tenth of the run.
FORETELL_STEPS, FORETELL_SECONDS = 3, 5


def fit(job: Job, run: Run, settings: Settings, machine: Machine, report: Report) -> TrainResult:
    """Train from the run's last whole checkpoint, or from the start, until done or stopped."""
    fitting = Fitting(job, run, settings, machine, report)
    with machine.limits(fitting.plan), kept_awake(), stop_requests(fitting.listener.ask_to_stop):
        try:
            fitting.train()
        except KeyboardInterrupt:
            fitting.note(f"Stopped without saving.{fitting.way_on()}")
            raise
        except Diverged as error:
            raise Diverged(f"{error} {fitting.way_back()}") from None
        except (RuntimeError, MemoryError) as error:
            advice = advice_for(f"{error}") or machine.team.advice_for(f"{error}")
            if advice is None:
                raise
            raise MlxgptError(advice + fitting.way_on()) from error
    if fitting.listener.failure:
        raise fitting.listener.failure
    return fitting.result()


class Fitting:
    """One sitting of a run: stretches of steps, with a pause after each."""

    def __init__(
        self, job: Job, run: Run, settings: Settings, machine: Machine, report: Report
    ) -> None:
        self.job, self.run, self.team = job, run, machine.team
        self.listener = Listener(report)
        self.note = notes_to(self.listener)
        self.config = config = pick(TrainConfig, settings)
        model, longest = job.model.config, job.longest or job.model.config.context
        self.plan = machine.plan(replace(model, context=longest), config)
        self.update = machine.step_for(job.model, job.loss, config, self.plan)
        step, standing, self.scores = restore(run, settings, self.update, self.note)
        self.clock = Clock(config, step, standing, machine.started, job.evaluation_tokens)
        record = run.record()
        self.run_id, self.command = record["id"], record["command"]
        self.losses: list[float] = []  # since the last line of the log
        self.reason = ""  # why the last stretch ended
        self.foretold = False
        lines = plan_lines(model, longest, config, self.plan, machine)
        self.plan_lines = [] if standing.finished else lines

    def train(self) -> None:
        clock, batch_at, seed = self.clock, self.job.batch_at, self.config.seed
        for line in self.plan_lines:
            self.note(line)
        while not clock.standing.finished and self.reason != "stop":
            first = clock.step
            for progress in train(self.update, batch_at, self.stretch(), seed):
                clock.tick(progress, last_of_stretch=bool(self.reason))
                self.after_step(progress.loss)
            if clock.step > first:
                self.pause()

    def stretch(self) -> Iterator[tuple[int, float]]:
        """Steps and their rates, until there is a reason to pause. All ranks get the same."""
        step = first = self.clock.step
        while True:
            share = self.clock.share_done(step)
            reason = self.clock.reason_to_pause(step, share) if step > first else ""
            views = self.team.gather([share, reason, self.listener.wants_stop])
            share, self.reason, _ = views[0]  # The leader's clock counts, and anyone may stop.
            # A run that has no step yet takes one, so that there is a checkpoint to go on from.
            if self.reason != "end" and step and any(stop for *_, stop in views):
                self.reason = "stop"
                self.listener.ask_to_stop()
            if self.reason:
                return
            yield step, self.clock.rate(step, share)
            step += 1

    def after_step(self, loss: float) -> None:
        clock, model = self.clock, self.job.model.config
        if clock.step == 1:
            guess = math.log(model.vocab_size)
            untrained = not model.classes and abs(loss - guess) < UNTRAINED_MARGIN
            beside = f"; guessing evenly would give ln V = {guess:.4f}" * untrained
            self.note(f"First loss {loss:.4f}{beside}.")
            if self.config.minutes and clock.seconds() > 60 * self.config.minutes / 2:
                spent = time_in_words(clock.seconds())
                self.note(f"Preparing took {spent}, most of the time allowed. Give more --minutes.")
        self.losses.append(loss)
        if clock.step == 1 or clock.step % LOG_EVERY == 0:
            self.run.log({"step": clock.step, "train_loss": statistics.fmean(self.losses)})
            self.losses.clear()
        share, left = clock.share_done(clock.step), clock.seconds_left()
        if not self.foretold and left is not None and len(clock.recent) >= FORETELL_STEPS:
            self.foretell(left)
        self.listener(Stepped(clock.step, loss, share, clock.tokens_per_second(), left))

    def foretell(self, left: float) -> None:
        clock = self.clock
        if clock.timed_seconds >= min(FORETELL_SECONDS, (left - clock.closing()) / 10):
            total, self.foretold = time_in_words(clock.seconds() + left), True
            self.note(f"The run should take about {total} in all, evaluations included.")

    def pause(self) -> None:
        clock = self.clock
        # The last update came after the last loss. Weights that it broke must not be saved.
        sizes = tree_map(lambda weight: mx.square(weight).sum(), weights_of(self.job.model))
        require_finite(clock.step, float(mx.stack(list(sizes.values())).sum()))
        clock.standing.finished = self.reason == "end"
        self.scores = self.evaluate() if self.reason in ("end", "evaluate") else {}
        with self.team.together():
            if self.team.leads:
                self.save()
        clock.after_save()

    def evaluate(self) -> dict[str, float]:
        job, step = self.job, self.clock.step
        scores = job.evaluate(self.plan.micro_batch, self.clock.standing.finished)
        require_finite(step, *scores.values())
        sample = {"text": job.sample()} if job.sample and self.team.leads else {}
        self.run.log({"step": step, "scores": scores, **sample})
        self.listener(Evaluated(step, scores))
        self.clock.after_evaluation()
        return scores

    def save(self) -> None:
        job, clock = self.job, self.clock
        clock.standing.seconds = clock.seconds()
        length = [self.config.steps, self.config.minutes]
        progress = asdict(clock.standing) | {"run": self.run_id, "length": length}
        manifest = Manifest(job.model.config, clock.step, self.scores, job.details, progress)
        weights, optimizer = weights_of(job.model), self.update.optimizer.saved()
        try:
            self.run.save(manifest, job.tokenizer, weights, optimizer)
        except MlxgptError as error:
            raise MlxgptError(f"{error}{self.way_on()}") from error

    @property
    def resume(self) -> str:
        return resume_command(self.command, self.run.folder)

    def way_on(self) -> str:
        if not self.run.checkpoints():
            return ""
        return f" The last checkpoint is safe. Go on with: {self.resume}"

    def way_back(self) -> str:
        """At the same rate, a resumed run would diverge at the same step."""
        lower = f"--learning-rate {min(self.config.learning_rate / 3, self.job.usual_rate):.2g}"
        if not (folders := self.run.checkpoints()):
            return f"Start again with a lower rate, such as {lower}."
        return (
            f"The last good checkpoint is {folders[0]}. "
            f"Start again with a lower rate, or go on with one: {self.resume} {lower}"
        )

    def result(self) -> TrainResult:
        config, standing = self.job.model.config, self.clock.standing
        best, scored = next(iter(self.run.best_first()), None), self.run.scored()
        losses = [manifest.scores["loss"] for manifest in scored.values()]
        return TrainResult(
            run=self.run.folder,
            finished=standing.finished,
            step=self.clock.step,
            parameters=count_parameters(config),
            vocab_size=config.vocab_size,
            tokens_seen=standing.tokens_seen,
            tokens_per_second=self.clock.tokens_per_second(),
            initial_loss=standing.initial_loss,
            scores=self.scores,
            best_checkpoint=best,
            best_scores=scored[best].scores if best in scored else {},
            overfitted=bool(losses) and losses[0] > OVERFIT_MARGIN * min(losses),
            peak_memory=peak_memory(),
            forecast_memory=int(self.plan.peak),
        )
