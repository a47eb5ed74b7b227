"""What a model made of each example, and the report that sets it beside a baseline's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from mlxgpt.data.examples import Row
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify

Report = dict[str, Any]


class Outcome(NamedTuple):
    row: Row
    prompt: str
    expected: str
    got: str
    right: bool


class Evaluation(NamedTuple):
    scores: dict[str, float]
    outcomes: Sequence[Outcome] = ()


def report_of(found: Evaluation, baseline: Evaluation | None, each: bool) -> Report:
    """The two evaluations are of the same examples, in the same order."""
    report: Report = dict(found.scores)
    examples = [
        {"file": row.file, "line": row.line, "prompt": prompt}
        | {"expected": expected, "got": got, "right": right}
        for row, prompt, expected, got, right in found.outcomes
    ]
    if baseline is not None:
        both = list(zip(found.outcomes, baseline.outcomes, strict=True))
        report["baseline"] = baseline.scores
        report["fixed"] = sum(now.right and not before.right for now, before in both)
        report["broken"] = sum(before.right and not now.right for now, before in both)
        for example, before in zip(examples, baseline.outcomes, strict=True):
            example |= {"baseline_got": before.got, "baseline_right": before.right}
    return report | {"examples": examples} if each else report


@contextmanager
def about_baseline(note: Notify) -> Iterator[Notify]:
    """Mark the notes and errors that concern the baseline, and not the model that is scored."""
    try:
        yield lambda text: note(type(text)(f"Baseline: {text}"))
    except MlxgptError as error:
        raise MlxgptError(f"The baseline cannot be scored. {error}") from error
