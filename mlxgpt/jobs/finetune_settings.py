"""The settings of a fine-tuning run, and the defaults that follow from its model and data."""

from dataclasses import dataclass
from typing import Annotated

from mlxgpt.bounds import require, require_choice
from mlxgpt.config import ModelConfig
from mlxgpt.data.dataset import Dataset
from mlxgpt.data.examples import Table
from mlxgpt.data.split import has_own_split, size_of
from mlxgpt.errors import MlxgptError
from mlxgpt.jobs.tuning import TuningSettings
from mlxgpt.planning.auto import BYTES_PER_TOKEN, FEWEST_STEPS
from mlxgpt.traits import Trait

KINDS = {
    "text": "plain text",
    "pairs": "prompts and completions",
    "labels": "labelled texts",
    "chat": "conversations",
    "preferences": "preferences, by DPO",
    "reader": "questions about notes",
    "reward": "preferences, as a reward model",
}
LR_TIMES_WIDTH = 0.0768  # 0.0001 for GPT-2 small. A wider model needs smaller steps.
LORA_LR_RATIO, DPO_LR_RATIO = 3, 0.05
PASSES, MOST_STEPS = 3, 5000
BATCH_SIZE, OTHER_BATCH_SIZES = 8, {"labels": 32, "reader": 4}
TEXT_CONTEXT, SHORT_TEXT_CONTEXT, SHORT_TEXT_BATCH_SIZE = 256, 128, 2


@dataclass(frozen=True)
class FinetuneSettings(TuningSettings):
    kind: Annotated[str, Trait.DERIVED]
    labels: Annotated[tuple[str, ...], Trait.DERIVED] = ()
    lm_weight: float = 0.0
    from_scratch: Annotated[bool, Trait.MODEL] = False
    beta: float | None = None  # DPO's
    reward_model: Annotated[bool, Trait.MODEL] = False
    # A chat model's own conversations, as JSON, which are mixed in with plain text.
    rehearsal: Annotated[tuple[str, ...], Trait.DERIVED, Trait.INCIDENTAL] = ()

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, tuple(KINDS))
        super().__post_init__()
        require("lm_weight", self.lm_weight, 0, kind=float)
        kind = KINDS.get(self.kind)
        if self.lm_weight and self.kind not in ("labels", "preferences"):
            raise MlxgptError(
                f"--lm-weight is for labelled texts or DPO, not {kind}. Leave it out."
            )
        if self.beta is not None:
            require("beta", self.beta, 1e-4, 100, kind=float)
            if self.kind != "preferences":
                raise MlxgptError(f"--beta is for DPO, not {kind}. Leave it out.")
        if self.reward_model and self.kind not in ("preferences", "reward"):
            raise MlxgptError(
                f"--reward-model learns from preferences, not {kind}. Give a file with the "
                "columns prompt, chosen and rejected."
            )
        if self.lora and self.from_scratch:
            raise MlxgptError(
                "--lora keeps the model's weights, and --from-scratch does not. Give one."
            )

    @property
    def run_name(self) -> str:
        return "finetuned"


def default_lr(config: ModelConfig, kind: str) -> float:
    ratio = (LORA_LR_RATIO if config.lora else 1) * (DPO_LR_RATIO if kind == "preferences" else 1)
    return float(f"{ratio * LR_TIMES_WIDTH / max(config.width, 64):.2g}")


def default_sizes(data: Dataset, kind: str, longest: int, context: int | None) -> dict[str, int]:
    """A short text gets small batches, so that it has many steps before it is learned by heart."""
    if isinstance(data, Table):
        return {"context": longest, "batch_size": OTHER_BATCH_SIZES.get(kind, BATCH_SIZE)}
    step = PASSES * data.byte_count // BYTES_PER_TOKEN // FEWEST_STEPS  # in tokens
    is_short = step < SHORT_TEXT_CONTEXT * BATCH_SIZE
    context = context or min(SHORT_TEXT_CONTEXT if is_short else TEXT_CONTEXT, longest)
    rows = max(step, SHORT_TEXT_CONTEXT * SHORT_TEXT_BATCH_SIZE) // context
    return {"context": context, "batch_size": min(max(rows, SHORT_TEXT_BATCH_SIZE), BATCH_SIZE)}


def default_steps(data: Dataset, settings: FinetuneSettings) -> int:
    """About three passes, as GPT-1 took."""
    size = size_of(data.span(file.items) for file in data.files if file.role == "train")
    rows = size if isinstance(data, Table) else size // BYTES_PER_TOKEN // settings.context
    share = 1 if has_own_split(data) else 1 - settings.source.held_out
    steps = int(PASSES * rows * share / settings.training.batch_size)
    return min(max(steps, FEWEST_STEPS), MOST_STEPS)
