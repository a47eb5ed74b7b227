"""How likely a model finds given answers to given prompts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlxgpt.generation.engine import Engine
from mlxgpt.generation.request import Request
from mlxgpt.model.gpt import GPT

IdTuple = tuple[int, ...]


class Likelihood(NamedTuple):
    nats: float  # -ln of the whole answer's probability
    greedy: bool  # each of its tokens was the likeliest
    likeliest: int  # the likeliest token in the place of its last


def likelihoods(
    model: GPT, questions: Sequence[tuple[IdTuple, IdTuple]], progress: Callable[[float], None]
) -> list[Likelihood]:
    """For each (prompt, answer), neither empty, that fits the context but for its last token.

    Answers of one token to the same prompt share a request. The engine reads only once what
    prompts begin with alike, such as the solved examples.
    """
    wanted = [((p + answer)[:-1], list(enumerate(answer, len(p) - 1))) for p, answer in questions]
    targets_in = defaultdict(set)
    for text, targets in wanted:
        targets_in[text].update(targets)
    requests = {text: Request(text, targets=sorted(t), top=1) for text, t in targets_in.items()}
    Engine(model).finish(list(requests.values()), progress)
    scores_in = {t: dict(zip(r.targets, r.target_scores, strict=True)) for t, r in requests.items()}
    found = []
    for text, targets in wanted:
        scores = [scores_in[text][target] for target in targets]
        best = [score.top[0][0] for score in scores]
        nats = -sum(score.log_prob for score in scores)
        found.append(Likelihood(nats, best == [score.id for score in scores], best[-1]))
    return found
