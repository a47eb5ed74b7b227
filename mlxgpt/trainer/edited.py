"""Record in a run that a learner's edits to the model's code were in force."""

from mlxgpt.backend.edits import edited_parts
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, first_few
from mlxgpt.trainer.settings import S, with_options


def with_edits(settings: S, note: Notify) -> S:
    if edited := edited_parts():
        note(Caution(f"This run uses your edits to {in_words(edited)}."))
    return with_options(settings, {"edited": edited})


def require_same_code(settings: S, run: str) -> None:
    """Otherwise the run's scores would belong to neither version."""
    if changed := {*edited_parts()} ^ {*settings.edited}:
        raise MlxgptError(
            f"The code of {in_words(tuple(sorted(changed)))} is not what {run} began with. "
            f"Put it back to resume, or continue in a new run with --from {run}."
        )


def in_words(parts: tuple[str, ...]) -> str:
    return first_few(list(dict.fromkeys(part.partition("@")[0] for part in parts)))
