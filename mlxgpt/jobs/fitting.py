"""Refuse fine-tuning that cannot fit, before any weights are read, and say what would."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from mlxgpt.backend.device import memory_budget, on_gpu
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.data.dataset import Dataset
from mlxgpt.data.examples import Table
from mlxgpt.data.files import shown
from mlxgpt.errors import MlxgptError
from mlxgpt.families import DECODERS
from mlxgpt.jobs.tuning import TuningSettings
from mlxgpt.loading import with_bits
from mlxgpt.planning.forecast import GB, least_memory, shortage
from mlxgpt.tokens.batches import padded_length
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import Options, given
from tokenizer import Tokenizer

USUAL_RANK = 8


def require_fit(
    name: str,
    settings: TuningSettings,
    base: ModelConfig,
    longest: int,
    options: Options,
    machine: Machine,
) -> None:
    """`name` is the command's, with these `options`. `longest` is what `longest_row` gives."""
    if settings.lora and base.lora not in (None, settings.lora):
        raise MlxgptError(
            f"This model has an adapter of rank {base.lora}. Give --lora {base.lora} to train "
            "that further, or first merge it in with `mlxgpt export`."
        )
    context = min(settings.context, longest or settings.context)
    config = replace(with_bits(base, settings.bits), lora=settings.lora, context=context)
    training = settings.training
    if on_gpu() and options.get("precision") is None:  # the least that it may turn out to be
        training = replace(training, precision="bfloat16")
    memory = None if machine.budget == memory_budget() else f"{machine.budget / GB:g}"
    command = typed_command(name, settings.source.files, {**options, "memory": memory})
    require_room(config, training, machine.budget, command)


def require_room(
    config: ModelConfig, training: TrainConfig, budget: float, command: list[str]
) -> None:
    """`command` is what was asked for, as it would be typed."""
    if (needed := least_memory(config, training)) <= budget:
        return
    rank = config.lora or min(USUAL_RANK, config.width)
    choices = [config.bits] if config.bits else [None, 8, 4] if config.width % 32 == 0 else [None]
    for bits in choices if config.family in DECODERS else ():
        if least_memory(replace(config, lora=rank, bits=bits), training) <= budget:
            more = [] if config.lora else ["--lora", str(rank)]
            more += ["--bits", str(bits)] if bits != config.bits else []
            how = "Over fewer bits, this fits" if config.lora else "With LoRA, this fits"
            raise MlxgptError(
                f"{shortage(config, needed, budget)} {how}:\n  {shlex.join(command + more)}"
            )
    raise MlxgptError(
        f"{shortage(config, needed, budget)} Take a smaller model or --context, "
        "or allow more with --memory."
    )


def longest_row(data: Dataset, tokenizer: Tokenizer) -> int:
    """About as many tokens as the longest example has. Plain text has no rows, and gives 0."""
    if not isinstance(data, Table):
        return 0
    longest = max(("\n".join(row.cells.values()) for row in data.rows), key=len)
    return padded_length(len(tokenizer.encode(longest)))


def typed_command(command: str, files: Sequence[str], options: Options) -> list[str]:
    words = ["mlxgpt", command, *map(shown, files)]
    for name, value in given(options).items():
        flag = "--" + name.replace("_", "-")
        values = [",".join(map(str, value))] if name == "mix" else value
        for one in values if isinstance(values, tuple | list) else [values]:
            if not isinstance(one, bool):
                words += [flag, str(one)]
            elif one:
                words.append(flag)
    return words
