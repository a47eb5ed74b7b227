"""Compare this device's results with the NumPy reference."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mlxgpt.backend.device import on_gpu
from mlxgpt.backend.forms import FORMS, Equation, current_form
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.tools.trials import AdapterTrial, Trial, initial_loss_error, spare_memory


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
    trials = [Trial("gpt2"), Trial("modern"), AdapterTrial()]
    # Those that this device trains with, and those that it samples with.
    forms = [current_form(decoding) for decoding in (0, 1, 2)]
    for name, faster in dict.fromkeys(item for form in forms for item in form.items()):
        if faster is not FORMS["written"][name]:
            yield form_finding(trials, name, faster)
    for family in GPT_FAMILIES:
        trial = Trial(family)
        yield find(family, "logits", trial.logits_error, 1e-4)
        yield find(family, "cache", trial.cache_error, 1e-4)
        yield find(family, "gradients", trial.gradient_error, 1e-3)
        yield find(family, "bfloat16", trial.bfloat16_error, 0.2)
    yield find("llama", "4-bit LoRA", trials[-1].logits_error, 1e-4)
    yield find("llama", "4-bit LoRA cache", trials[-1].cache_error, 1e-4)
    # A CPU takes half a second to build each kernel, so it compiles the default model only.
    for family in ("mini", "modern") if on_gpu() else ("mini",):
        trial = Trial(family)
        for optimizer in ("muon", "adamw"):
            yield find(family, f"{optimizer} step", partial(trial.step_error, optimizer), 1e-2)
        yield find(family, "sampler", trial.sampler_error, 1e-4)
    if on_gpu():  # A CPU keeps no more than 32 MB.
        yield find("llama", "spare GB", spare_memory, 0.3)
    yield find("mini", "initial loss", initial_loss_error, 0.01)


def form_finding(trials: list[Trial], name: str, faster: Equation) -> Finding:
    """Whether one faster form computes what its equation does."""
    files = [f"{f.__module__.replace('.', '/')}.py" for f in (faster, FORMS["written"][name])]
    module = faster.__module__.rpartition(".")[2]
    errors = (
        trial.form_error(name, faster, module in ("one_token", "decoding")) for trial in trials
    )
    found = find("form", f"{module}.{name}", lambda: float(np.max([*errors])), 1e-3)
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
