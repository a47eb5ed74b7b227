"""How far a run is through its steps or minutes, how fast it goes, and when it should pause."""

import math
import time
from collections import deque
from dataclasses import dataclass
from statistics import fmean

from mlxgpt.config import TrainConfig
from mlxgpt.planning.forecast import MemoryPlan, passes_per_step
from mlxgpt.store.checkpoint import Progress
from mlxgpt.trainer.job import Job
from mlxgpt.trainer.stepping import StepResult

PAUSES_PER_RUN = 10
SHORTEST_UNSAVED, LONGEST_UNSAVED = 30, 600  # seconds
# Between evaluations, train on at least this many times the tokens that an evaluation reads.
EVALUATION_SPACING = 8
# At the other tenths of a run, the curve gets a point from a fixed sample of about so many tokens.
ESTIMATE_TOKENS = 4096
LAST_EVALUATION = 0.93  # Later in a run, one would say little that the closing one does not.

Lap = tuple[int, float]  # a step's tokens and seconds


@dataclass(frozen=True)
class Moment:
    step: int
    done: float
    seconds: float
    tokens: int


class Clock:
    def __init__(
        self,
        config: TrainConfig,
        step: int,
        progress: Progress,
        started: float,
        job: Job,
        plan: MemoryPlan,
    ) -> None:
        """`started` is when the command began: --minutes covers reading the text too."""
        self.config, self.step, self.progress = config, step, progress
        self.origin = started - progress.seconds
        self.passes = passes_per_step(job.model.config, plan.recompute)
        self.evaluation_tokens, self.closing_tokens = job.evaluation_tokens, job.closing_tokens
        self.recent: deque[Lap] = deque(maxlen=200)
        self.ends: list[Lap] = []  # this segment's first step, and then its last
        self.timed_tokens, self.timed_seconds = 0, 0.0  # of all this session's steps
        self.last_tick = self.seconds()
        self.evaluations: list[float] = []  # seconds that each has taken
        self.saving: float | None = None  # seconds that the last save took
        self.evaluated = self.estimated = self.saved = self.moment()
        self.first_step = self.paused_at = step
        self.thinning = max(round(job.evaluation_tokens / ESTIMATE_TOKENS), 1)  # of the sample

    def seconds(self) -> float:
        return time.monotonic() - self.origin

    def moment(self) -> Moment:
        done = self.fraction_done(self.step)
        return Moment(self.step, done, self.seconds(), self.progress.tokens_seen)

    def fraction_done(self, step: int) -> float:
        """How much of the run lies before this step, by steps or by time, whichever is more."""
        by_steps = step / self.config.steps if self.config.steps else 0.0
        if self.config.minutes is None or self.step == 0:
            return by_steps
        start, end = self.progress.preparation, 60 * self.config.minutes - self.closing_seconds()
        by_time = (self.seconds() - start) / (end - start) if end > start else 1.0
        return min(max(by_steps, by_time), 1)

    def reason_to_pause(self, step: int, done: float) -> str:
        """Before this step: "end", "evaluate" (and save), "save", "estimate", or "" to go on."""
        if done >= 1:
            return "end"

        def due(last: Moment, least_seconds: float) -> bool:
            since = self.seconds() - last.seconds
            next_part = int(done * PAUSES_PER_RUN) > int(last.done * PAUSES_PER_RUN)
            return since > LONGEST_UNSAVED or (next_part and since >= least_seconds)

        trained = self.progress.tokens_seen - self.evaluated.tokens
        affordable = trained >= EVALUATION_SPACING * self.evaluation_tokens
        early, config = done < LAST_EVALUATION and not self.config.eval_every, self.config
        if (early and affordable and due(self.evaluated, 0)) or step % (
            config.eval_every or math.inf
        ) == 0:
            return "evaluate"
        if due(self.saved, SHORTEST_UNSAVED) or step % (config.save_every or math.inf) == 0:
            return "save"
        return "estimate" if early and self.evaluation_tokens and self.wants_estimate(done) else ""

    def wants_estimate(self, done: float) -> bool:
        """At each tenth of the run, if it has trained on half as many tokens as one reads."""
        trained = self.progress.tokens_seen - self.estimated.tokens
        next_part = int(done * PAUSES_PER_RUN) > int(self.estimated.done * PAUSES_PER_RUN)
        return next_part and 2 * trained >= min(self.evaluation_tokens, ESTIMATE_TOKENS)

    def tick(self, result: StepResult, last_of_segment: bool) -> None:
        """Count a step.

        The loop runs a step ahead, so a segment's first step takes time from its last, and the two
        are counted together. In a session's first segment, which compiles, neither is.
        """
        now = self.seconds()
        lap = (result.tokens, now - self.last_tick)
        if self.step == self.paused_at:
            self.ends = [lap]
        elif last_of_segment:
            self.ends.append(lap)
        else:
            self.count([lap])
        if last_of_segment and self.paused_at > self.first_step:
            self.count(self.ends)
        if self.step == 0:
            self.progress.initial_loss, self.progress.preparation = result.loss, now
        self.step, self.last_tick = result.step, now
        self.progress.tokens_seen += result.tokens

    def count(self, laps: list[Lap]) -> None:
        self.recent.extend(laps)
        self.timed_tokens += sum(tokens for tokens, _ in laps)
        self.timed_seconds += sum(seconds for _, seconds in laps)

    def lap(self) -> float:
        """Seconds since the last step or lap, which are then not counted towards the next step."""
        before, self.last_tick = self.last_tick, self.seconds()
        return self.last_tick - before

    def after_evaluation(self) -> None:
        self.evaluations.append(self.lap())
        self.evaluated = self.estimated = self.moment()

    def after_estimate(self) -> None:
        self.lap()
        self.estimated, self.paused_at = self.moment(), self.step

    def after_save(self) -> None:
        self.saving, self.saved, self.paused_at = self.lap(), self.moment(), self.step

    def tokens_per_second(self) -> float | None:
        """Over the whole session, without compiling and pauses."""
        return self.timed_tokens / self.timed_seconds if self.timed_seconds else None

    def forward_seconds(self, tokens: int) -> float:
        speed = self.tokens_per_second()
        return tokens / (self.passes * speed) if speed else 0.0

    def evaluation_seconds(self) -> float:
        """With the save that follows it. The first is left out, because it had to compile."""
        expected = self.forward_seconds(self.evaluation_tokens)
        return min(self.evaluations[1:], default=expected) + (self.saving or 0)

    def closing_seconds(self) -> float:
        """Seconds from the last step to the end. The last evaluation is the longest."""
        usual = self.evaluation_seconds()
        return usual + max(usual / 2, self.forward_seconds(self.closing_tokens)) + 1

    def seconds_left(self) -> float | None:
        limits = []
        if self.config.minutes is not None:
            limits.append(60 * self.config.minutes - self.seconds())
        if self.config.steps and self.recent:
            limits.append(self.seconds_for(self.config.steps - self.step) + self.closing_seconds())
        return max(min(limits), 0) if limits else None

    def seconds_for(self, steps: int) -> float:
        """How long so many more steps will take at the recent speed, with their pauses."""
        tokens, seconds = (steps * fmean(column) for column in zip(*self.recent, strict=True))
        parts = PAUSES_PER_RUN - 1 - int(self.fraction_done(self.step) * PAUSES_PER_RUN)
        tokens += self.progress.tokens_seen - self.evaluated.tokens
        affordable = LAST_EVALUATION * tokens // max(EVALUATION_SPACING * self.evaluation_tokens, 1)
        evaluations = min(max(parts, seconds // LONGEST_UNSAVED), affordable)
        spaced = min(parts, 2 * tokens // ESTIMATE_TOKENS)
        estimates = max(spaced - evaluations, 0) / self.thinning
        every = self.config.eval_every
        evaluations = steps // every if every else evaluations + estimates
        saves = steps // self.config.save_every if self.config.save_every else 0
        saving = saves * (self.saving or 0)
        return float(seconds + evaluations * self.evaluation_seconds() + saving)
