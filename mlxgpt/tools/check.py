"""Compare this device's results with the NumPy reference."""

import math
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata

import numpy as np

from mlxgpt.backend.device import device_name, memory_budget, on_gpu
from mlxgpt.backend.edits import edited_code
from mlxgpt.backend.forms import FORMS, Equation, current_form
from mlxgpt.config import OPTIMIZERS
from mlxgpt.families import DECODERS, MIXED_FAMILIES
from mlxgpt.tools.open_trials import (
    adapter_gradient_error,
    chunks_error,
    mixed_trial,
    pieces_error,
    plan_use,
)
from mlxgpt.tools.trials import (
    AdapterTrial,
    Trial,
    initial_loss_error,
    orthogonalise_error,
    spare_memory,
)
from mlxgpt.version import __version__


@dataclass(frozen=True)
class Finding:
    family: str
    check: str
    error: float | None  # None if the device could not do it
    tolerance: float
    failure: str | None = None  # what the device said then

    @property
    def passed(self) -> bool:
        return self.error is not None and self.error <= self.tolerance


def check_device() -> Iterator[Finding]:
    # Between them they use every equation.
    adapter = AdapterTrial()
    trials = [Trial("gpt2"), Trial("modern"), mixed_trial("qwen3_5"), adapter]
    # Those that this device trains with, and those that it samples with.
    forms = [current_form(decoding) for decoding in (0, 1, 2)]
    for name, faster in dict.fromkeys(item for form in forms for item in form.items()):
        if faster is not FORMS["written"][name]:
            yield form_finding(trials, name, faster)
    for family in DECODERS:
        trial = mixed_trial(family) if family in MIXED_FAMILIES else Trial(family)
        yield find(family, "logits", trial.logits_error, 1e-4)
        yield find(family, "cache", trial.cache_error, 1e-4)
        yield find(family, "gradients", trial.gradient_error, 1e-3)
        yield find(family, "bfloat16", trial.bfloat16_error, 0.4 if family == "qwen3_5" else 0.2)
    yield find("llama", "4-bit LoRA", adapter.logits_error, 1e-4)
    yield find("llama", "4-bit LoRA cache", adapter.cache_error, 1e-4)
    yield find("llama", "4-bit LoRA gradients", partial(adapter_gradient_error, adapter), 1e-3)
    yield find("llama", "4-bit loss in pieces", partial(pieces_error, adapter), 1e-4)
    yield find("modern", "loss in pieces", partial(pieces_error, trials[1]), 1e-4)
    yield find("qwen3_5", "chunks", chunks_error, 1e-4)
    # A CPU takes half a second to build each kernel, so it compiles the default model only.
    for family in ("mini", "modern") if on_gpu() else ("mini",):
        trial = Trial(family)
        for optimizer in OPTIMIZERS if family == "modern" else ("muon", "adamw"):
            yield find(family, f"{optimizer} step", partial(trial.step_error, optimizer), 1e-2)
        yield find(family, "sampler", trial.sampler_error, 1e-4)
    for family in MIXED_FAMILIES if on_gpu() else ():
        yield find(family, "sampler", mixed_trial(family).sampler_error, 1e-4)
    if on_gpu():  # On a CPU these take long, and its memory is measured by the benchmarks.
        yield find("qwen3_5", "peak over plan", plan_use, 1)
        yield find("llama", "spare GB", spare_memory, 0.3)
    yield find("mini", "initial loss", initial_loss_error, 0.01)


def form_finding(trials: list[Trial], name: str, faster: Equation) -> Finding:
    """Whether one faster form computes what its equation does."""
    files = [f"{f.__module__.replace('.', '/')}.py" for f in (faster, FORMS["written"][name])]
    module = faster.__module__.rpartition(".")[2]

    def error() -> float:
        if name == "orthogonalise":  # It is part of the optimiser, not of a model.
            return orthogonalise_error(faster)
        one_token = module in ("one_token", "decoding")
        return float(np.max([trial.form_error(name, faster, one_token) for trial in trials]))

    found = find("form", f"{module}.{name}", error, 1e-3)
    differs = f"{name} in {files[0]} does not agree with its equation in {files[1]}."
    return found if found.passed else replace(found, failure=found.failure or differs)


def find(family: str, check: str, measure: Callable[[], float], tolerance: float) -> Finding:
    try:
        error = measure()
    except (RuntimeError, ValueError) as failure:
        return Finding(family, check, None, tolerance, str(failure))
    if math.isnan(error):
        return Finding(family, check, None, tolerance, "The result is NaN.")
    return Finding(family, check, error, tolerance)


def bug_report(findings: list[Finding]) -> str:
    """A block of Markdown, with no path or name of the user's."""
    system = f"macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else platform.system()
    lines = [
        f"mlxgpt {__version__}, MLX {metadata.version('mlx')}, Python {platform.python_version()}",
        f"{system}, {platform.machine()}, {device_name()}, {memory_budget() / 1e9:.1f} GB to use",
        f"{sum(found.passed for found in findings)} of {len(findings)} checks passed",
        *(f"edited: {part}" for part in edited_code()),
    ]
    for found in findings:
        if not found.passed or found.check in ("peak over plan", "spare GB"):
            error = "no result" if found.error is None else f"{found.error:.3g}"
            reason = f"; {found.failure}" if found.failure else ""
            lines.append(
                f"{found.family} {found.check}: {error}, limit {found.tolerance:g}{reason}"
            )
    return "\n".join(["```text", *lines, "```"])
