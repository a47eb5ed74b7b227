"""What the driver needs of GRPO: each step's prompts, the figures to show, and when to stop."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

import numpy as np

from mlxgpt.generation.engine import Engine
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.scheduler import MOST_ROWS, row_bytes
from mlxgpt.jobs.grpo import Policy, Rollout, batch_from, policy_loss
from mlxgpt.jobs.prompts import Prompt, prompt_for
from mlxgpt.jobs.rewards import EXACT, FUNCTION, Reward
from mlxgpt.loading import load_config
from mlxgpt.messages import Caution, counted, ignore
from mlxgpt.model.base import Arrays
from mlxgpt.sizes import count_parameters
from mlxgpt.tokens.batches import in_random_order, padded_length
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.events import StepReport, TrainResult
from mlxgpt.trainer.job import Job, RewardFailed, Setup

FIRST_TIES, LATER_TIES = 32, 256  # So many groups in a row, all tied, end a run.
HELD_OUT_TOKENS = 8192  # the most that the replies of one evaluation may have
FEWEST_REPLIES = 64  # in an evaluation. A few prompts are each asked several times.
CACHE_BYTES = 0.5e9  # for the rows that are sampled at once


class Steps:
    """Makes each step's batch from the model as it then is."""

    def __init__(self, policy: Policy, prompts: list[Prompt], settings: Any, resumed: bool) -> None:
        self.policy, self.prompts, self.settings = policy, prompts, settings
        self.reports: dict[int, StepReport] = {}  # until the driver takes them
        self.tied, self.has_differed = 0, resumed  # groups in a row with equal rewards
        self.order = functools.lru_cache(2)(
            lambda epoch: in_random_order(len(prompts), f"{settings.training.seed} {epoch} prompts")
        )

    def batch_at(self, step: int) -> Batch:
        training, group = self.settings.training, self.settings.group
        count = training.batch_size // group
        draws = (divmod(n, len(self.prompts)) for n in range(step * count, (step + 1) * count))
        prompts = [self.prompts[self.order(epoch)[n]] for epoch, n in draws for _ in range(group)]
        seeds = np.random.SeedSequence([training.seed, step, 1]).generate_state(len(prompts))
        rollouts = self.policy.roll_out(prompts, seeds.tolist())
        groups = [rollouts[first : first + group] for first in range(0, len(rollouts), group)]
        for spread in map(spread_of, groups):
            self.tied = 0 if spread else self.tied + 1
            self.has_differed = self.has_differed or spread > 0
        self.last = ranked = sorted(max(groups, key=spread_of), key=lambda r: r.reward)
        if self.tied >= FIRST_TIES and not self.has_differed:
            raise RewardFailed(self.about_ties())
        examples = {"best": in_words(ranked[-1]), "worst": in_words(ranked[0])}
        self.reports[step] = StepReport(means_of(rollouts), examples)
        return batch_from(rollouts, group, self.settings.kl, self.settings.context)

    def reason_to_end(self) -> str:
        return self.about_ties() if self.tied >= LATER_TIES else ""

    def about_ties(self) -> str:
        example = self.last[0]
        exact = self.settings.reward == EXACT
        if exact and example.reward:
            remedy = "The model gets these right already. Give harder prompts."
        elif all(r.was_cut_off and (exact or not r.text) for r in self.last):
            remedy = "No reply ended in time. Give more --max-tokens, or fine-tune the model first."
        elif exact:
            remedy = "The model never finds the answer. Fine-tune it on examples first."
        elif len({rollout.text for rollout in self.last}) == 1:
            remedy = "The replies are all alike. Give harder prompts, or a higher --kl."
        else:
            remedy = "Give a reward that tells replies apart, or a larger --group."
        return (
            f"In each of the last {counted(self.tied, 'group')}, every reply had the same reward, "
            f"so there is nothing to learn from. One was {in_words(example)}. {remedy}"
        )


def spread_of(group: Sequence[Rollout]) -> float:
    return max(r.reward for r in group) - min(r.reward for r in group)


def in_words(rollout: Rollout) -> str:
    return f"{rollout.reward:.3g} for {rollout.prompt.text[-60:]!r} → {rollout.text[:200]!r}"


def means_of(rollouts: Sequence[Rollout]) -> dict[str, float]:
    return {
        "reward": fmean(rollout.reward for rollout in rollouts),
        "kl": fmean(rollout.kl for rollout in rollouts),
        "reply_tokens": fmean(len(rollout.ids) for rollout in rollouts),
    }


def held_out_scores(policy: Policy, prompts: Sequence[Prompt], greedy: bool) -> dict[str, float]:
    """Of sampled replies, with the same seeds each time. The error is that between prompts."""
    if not prompts:
        return {}
    asked = [*prompts] * math.ceil(FEWEST_REPLIES / len(prompts))
    rollouts = policy.roll_out(asked, range(len(asked)))
    judged = policy.roll_out(prompts, range(len(prompts)), 0.0) if greedy else rollouts
    rewards = np.reshape([r.reward for r in judged], (-1, len(prompts))).mean(axis=0).tolist()
    error = {"standard_error": stdev(rewards) / math.sqrt(len(rewards))} if prompts[1:] else {}
    return means_of(rollouts) | {"reward": fmean(rewards), "rows": len(rewards)} | error


def reinforce_job(setup: Setup[Any], model: LanguageModel, start: Arrays, reward: Reward) -> Job:
    """`start` is the trainable weights of the model that the KL is measured from."""
    settings, exact = setup.settings, setup.settings.reward == EXACT
    train, held_out = (
        [
            prompt_for(
                model, row, settings.max_tokens, exact and "\n" not in row["expected"].strip()
            )
            for row in rows
        ]
        for rows in setup.examples()
    )
    setup.note(f"Prompts   {len(train):,} to train on, {len(held_out):,} held out")

    def tokens_needed(prompt: Prompt) -> int:
        answer = len(model.tokenizer.encode(prompt.row["expected"])) if exact else math.inf
        return int(min(answer, settings.max_tokens))

    if short := sum(p.config.max_tokens < tokens_needed(p) for p in train + held_out):
        setup.note(
            Caution(f"The context leaves too little room to reply to {counted(short, 'prompt')}.")
        )
    if len(held_out) > (most := max(HELD_OUT_TOKENS // settings.max_tokens, 64)):
        held_out = [held_out[n] for n in in_random_order(len(held_out), "scored")[:most]]
        setup.note(f"Each evaluation asks the same {most:,} of those.")
    longest = max(len(prompt.ids) + prompt.config.max_tokens for prompt in train + held_out)
    longest = min(padded_length(longest), model.context)
    cache = min(MOST_ROWS * row_bytes(model.gpt, 2 * longest + 256), CACHE_BYTES)

    def policy() -> Policy:
        """Steps and evaluations have an engine each, so that neither changes the other's result."""
        engine = Engine(model.gpt, model.tokenizer.vocab_size, cache, repeatable=True)
        return Policy(engine, start, reward, setup.world)

    resumed = any(setup.world.all_gather(bool(setup.run.checkpoints())))
    steps, examiner = Steps(policy(), train, settings, resumed), policy()

    def sample() -> str:
        """Not by `roll_out`, since only one rank may be asking."""
        prompt = (held_out or train)[0]
        reply = "".join(model.engine().stream(prompt.request(0, 0.0 if exact else 1.0)))
        return f"{prompt.text}{reply}" if prompt.continues else f"> {prompt.text}\n{reply}"

    def finish(result: TrainResult) -> TrainResult:
        if steps.tied and not steps.has_differed:
            setup.note(Caution(steps.about_ties()))
        before = {f"initial_{n}": v for n, v in result.initial_scores.items() if n == "reward"}
        return replace(result, scores=result.scores | before, text=sample())

    is_model = not exact and not FUNCTION.fullmatch(settings.reward)
    judge = 4 * count_parameters(load_config(settings.reward, note=ignore)) if is_model else 0
    tokens = sum(len(prompt.ids) + prompt.config.max_tokens for prompt in held_out)
    return Job(
        model,
        policy_loss,
        steps.batch_at,
        lambda rows, last, every: held_out_scores(examiner, held_out[::every], exact),
        evaluation_tokens=tokens * (3 if exact else 2),
        longest=longest,
        epoch_rows=len(train) * settings.group,
        sample=sample,
        finish=finish,
        pretrained=True,
        samples_itself=True,
        report=steps.reports.pop,
        reason_to_end=steps.reason_to_end,
        other_bytes=sum(array.nbytes for array in start.values()) + judge + cache,
    )
