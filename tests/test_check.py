"""`mlxgpt check` passes on a sound device, and fails on one that computes something else."""

import mlx.core as mx
import pytest
from small_runs import command, report

from mlxgpt import sampling
from mlxgpt.backend.forms import FORMS, current_form
from mlxgpt.model import attention, cache, layers
from mlxgpt.training import optimizer
from mlxgpt.workflows import check

GELU, PROJECT, ATTEND = (
    layers.gelu.__wrapped__,
    layers.project.__wrapped__,
    attention.attend.__wrapped__,
)
EXTEND, APPLY, DRAW = cache.FixedCache.extend, optimizer.AdamW.apply_single, sampling.draw


def test_this_device_passes_the_checks_of_a_gpu(monkeypatch):
    monkeypatch.setattr(check, "on_gpu", lambda: True)
    checks = report("check")["checks"]
    assert len(checks) == 23 and all(row["error"] <= row["tolerance"] / 3 for row in checks)


def crash(x):
    raise RuntimeError("no kernel")


def first_row_only(x):
    """The right values, but the gradient of the first row alone."""
    return mx.concatenate([GELU(x[:1]), mx.stop_gradient(GELU(x[1:]))]) if len(x) > 1 else GELU(x)


def wide_heads_unscaled(q, k, *rest):
    return ATTEND(q * (1.1 if q.shape[-1] == 64 else 1), k, *rest)


def bfloat16_scaled(x, weight):
    return PROJECT(x, weight) * (1.2 if x.dtype == mx.bfloat16 else 1)


def forgetful_adam(self, gradient, parameter, state):
    """Its first step is right. It loses its state, as under a capture that is broken."""
    return APPLY(self, gradient, parameter, dict(state))


def misplaced_cache(self, k, v):
    return EXTEND(self, k, v * (k.shape[2] > 1))


FAULTS = {
    "values": (
        "gelu",
        lambda x: mx.maximum(x, 0),
        "mini",
        "logits,cache,gradients,muon step,sampler",
    ),
    "crash": ("gelu", crash, "mini", "logits,cache,gradients,muon step,sampler,initial loss"),
    "batch": ("gelu", first_row_only, "mini", "gradients"),
    "wide heads": ("attend", wide_heads_unscaled, "modern", "logits,cache,gradients"),
    "bfloat16": ("project", bfloat16_scaled, "modern", "bfloat16"),
    "muon": ((optimizer, "orthogonalise"), lambda x: x, "mini", "muon step"),
    "adamw": ((optimizer.AdamW, "apply_single"), forgetful_adam, "mini", "adamw step"),
    "cache": ((cache.FixedCache, "extend"), misplaced_cache, "mini", "sampler"),
    "draw": ((sampling, "draw"), lambda x, how, u: DRAW(x, how, 1 - u), "mini", "sampler"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_noticed(monkeypatch, fault):
    place, faulty, family, failing = FAULTS[fault]
    if isinstance(place, str):
        for form in (current_form(), "one token"):
            monkeypatch.setitem(FORMS[form], place, faulty)
    else:
        monkeypatch.setattr(*place, faulty)
    find = check.find  # Only the checks that should fail are run, to save time.
    wanted = [(family, name) for name in failing.split(",")]
    monkeypatch.setattr(
        check, "find", lambda *a: find(*a) if a[:2] in wanted else check.Finding(*a[:2], 0, 1)
    )
    result = command("check")
    assert result.exit_code == 1 and "cannot be trusted" in result.stderr
    assert result.stdout.count("FAILED") == len(wanted)
