"""GRPO: sample a group of replies to a prompt, and make those that score above its mean likelier.

It maximises E[reward] - beta KL(model || starting model). The best that any model can do is
P(reply) proportional to P_start(reply) exp(reward / beta), so a higher beta keeps it nearer.

Each batch is used for one update only. The model that learns is then the one that sampled, so
PPO's ratio of their probabilities is 1, and there is nothing for its clipping to do.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import mlx.core as mx
import numpy as np

from mlxgpt.distributed.world import World
from mlxgpt.generation.engine import Engine
from mlxgpt.generation.request import scoring
from mlxgpt.jobs.prompts import Prompt
from mlxgpt.jobs.rewards import Reward
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import trainable_weights
from mlxgpt.model.completion import completion_nats
from mlxgpt.model.gpt import GPT
from mlxgpt.model.tap import Tap, no_tap
from mlxgpt.tokens.completions import Completions, ScoredIds
from mlxgpt.tokens.windows import Batch


@dataclass(frozen=True)
class Rollout:
    """One reply that the model wrote."""

    prompt: Prompt
    ids: list[int]  # with the token that ended it, since to stop is a choice like any other
    text: str
    kl: float  # ln P(reply) - ln P_start(reply). Its mean over sampled replies is the KL.
    reward: float

    @property
    def was_cut_off(self) -> bool:
        ends = (*self.prompt.ends, self.prompt.tokenizer.end_of_text)
        return len(self.ids) == self.prompt.config.max_tokens and self.ids[-1] not in ends

    @property
    def scored_ids(self) -> ScoredIds:
        ids = self.prompt.ids + self.ids
        return ScoredIds(ids, range(len(self.prompt.ids), len(ids)), 0)


@dataclass(frozen=True)
class Policy:
    engine: Engine  # of the model that is being trained
    start: Arrays  # its trainable weights as they began. With LoRA, these are the adapter alone.
    reward: Reward
    world: World

    def roll_out(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], temperature: float = 1.0
    ) -> list[Rollout]:
        """Sample a reply to each prompt, and score it. The ranks take the prompts in turn."""
        rank, ranks = self.world.rank, self.world.size
        shares = self.world.all_gather(
            self.sample(prompts[rank::ranks], seeds[rank::ranks], temperature)
        )
        replies = [shares[number % ranks][number // ranks] for number in range(len(prompts))]
        rewards = self.reward(prompts, [text for _, text, _ in replies])
        return [
            Rollout(prompt, ids, text, kl, reward)
            for prompt, (ids, text, kl), reward in zip(prompts, replies, rewards, strict=True)
        ]

    def sample(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], temperature: float
    ) -> list[tuple[list[int], str, float]]:
        """Each reply's ids, its text, and how much likelier it is than it was at the start."""
        replies = [p.request(seed, temperature) for p, seed in zip(prompts, seeds, strict=True)]
        self.engine.finish(replies)
        texts = [(r.prompt + r.ids, len(r.prompt)) for r in replies]
        at_start = [scoring(ids, range(first, len(ids))) for ids, first in texts]
        with weights_swapped(self.engine.model, self.start):
            self.engine.finish(at_start)
        found = []
        for prompt, reply, before in zip(prompts, replies, at_start, strict=True):
            pairs = zip(reply.scores, before.target_scores, strict=True)
            kl = sum(now.log_prob - then.log_prob for now, then in pairs)
            found.append((reply.ids, prompt.content_of(reply.text), kl))
        return found


@contextmanager
def weights_swapped(model: GPT, weights: Arrays) -> Iterator[None]:
    """Lend the model other weights, so that no second model has to be held."""
    own = trainable_weights(model)
    model.load_weights(list(weights.items()), strict=False)
    try:
        yield
    finally:
        model.load_weights(list(own.items()), strict=False)


def advantages(rollouts: Sequence[Rollout], group: int, beta: float) -> np.ndarray:  # (B,)
    """How much better each reply is than the mean of its group, which shares its prompt.

    As in InstructGPT, the KL penalty is taken off the reward. The result is not divided by the
    group's standard deviation, which would change what beta means from one prompt to the next.
    """
    returns = np.array([r.reward - beta * r.kl for r in rollouts]).reshape(-1, group)
    return np.ravel(returns - returns.mean(axis=1, keepdims=True))


def batch_from(rollouts: Sequence[Rollout], group: int, beta: float, context: int) -> Batch:
    longest = max(len(rollout.ids) for rollout in rollouts)
    replies = Completions([rollout.scored_ids for rollout in rollouts], context)
    replies = replace(replies, width=1 << (longest - 1).bit_length())  # so that shapes are few
    batch = replies.batch_of(list(range(len(rollouts))))
    return batch | {"advantages": advantages(rollouts, group, beta).astype(np.float32)}


def policy_loss(model: GPT, batch: Arrays, tap: Tap = no_tap) -> tuple[mx.array, mx.array]:
    """-advantage × ln P(reply). Its gradient is the policy gradient; its value says little."""
    losses = batch["advantages"] * completion_nats(model, batch, tap)
    return losses.sum(), mx.array(float(len(losses)))
