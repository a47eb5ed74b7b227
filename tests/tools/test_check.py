"""`mlxgpt check` passes on a sound device, and fails on one that computes something else."""

from functools import wraps

import mlx.core as mx
import pytest
from small_runs import command, report

from mlxgpt.backend import device
from mlxgpt.backend.forms import FORMS
from mlxgpt.generation import batch, sampler
from mlxgpt.model import attention, cache, layers
from mlxgpt.tools import check
from mlxgpt.tools.trials import spare_memory
from mlxgpt.training import optimizer

GELU, PROJECT, ATTEND = (
    layers.gelu.__wrapped__,
    layers.project.__wrapped__,
    attention.attend.__wrapped__,
)
EXTEND, APPLY, DRAW = cache.KVCache.extend, optimizer.AdamW.apply_single, sampler.draw


@pytest.mark.slow
def test_this_device_passes_the_checks_of_a_gpu(monkeypatch):
    monkeypatch.setattr(check, "on_gpu", lambda: True)
    monkeypatch.setattr(check, "spare_memory", lambda: spare_memory(tokens=20))
    checks = report("check")["checks"]
    assert all(row["error"] <= row["tolerance"] / 3 for row in checks if "plan" not in row["check"])
    assert [row["error"] for row in checks if "plan" in row["check"]] == [
        pytest.approx(0.8, abs=0.2)
    ]
    assert sum(row["family"] != "form" for row in checks) == 60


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
    "muon": ((optimizer, "orthogonalise"), lambda stacks: stacks, "mini", "muon step"),
    "adamw": ((optimizer.AdamW, "apply_single"), forgetful_adam, "mini", "adamw step"),
    "cache": ((cache.KVCache, "extend"), misplaced_cache, "mini", "sampler"),
    "draw": ((sampler, "draw"), lambda x, u, config: DRAW(x, 1 - u, config), "mini", "sampler"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_noticed(monkeypatch, fault):
    place, faulty, family, failing = FAULTS[fault]
    if isinstance(place, str):
        for form in FORMS.values():
            monkeypatch.setitem(form, place, faulty)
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
    block = result.stdout.partition("```text")[2]
    assert "MLX 0." in block and all(f"{family} {name}: " in block for _, name in wanted)


@pytest.mark.parametrize(
    ("name", "home"), [("attend", "attention"), ("cross_entropy", "loss"), ("project", "layers")]
)
@pytest.mark.slow
def test_a_faster_form_that_differs_from_its_equation_is_named(monkeypatch, name, home):
    written = FORMS["written"][name]
    monkeypatch.setitem(FORMS["written"], name, wraps(written)(lambda *a: 1.1 * written(*a)))
    find = check.find
    monkeypatch.setattr(
        check, "find", lambda *a: find(*a) if a[0] == "form" else check.Finding(*a[:2], 0, 1)
    )
    result = command("check")
    failed = [line for line in result.stdout.splitlines() if "FAILED" in line]
    assert failed and result.exit_code == 1
    for line in failed:
        assert f"{name} in mlxgpt/backend/" in line and f"mlxgpt/model/{home}.py" in line


def test_a_failure_after_an_edit_is_not_blamed_on_the_device(monkeypatch):
    monkeypatch.setattr("mlxgpt.backend.edits.edited_code", lambda: {"model/layers.py:gelu": "0"})
    monkeypatch.setattr(check, "check_device", lambda: [check.Finding("mini", "logits", 1, 0)])
    result = command("check")
    assert result.exit_code == 1 and "with edits to model/layers.py:gelu" in result.stderr
    assert "cannot be trusted" not in result.stderr


def test_buffers_that_are_never_released_show_as_spare_memory(monkeypatch):
    """With Metal's limit for them, on a reply that is short and has a small allowance."""
    monkeypatch.setattr(batch, "BLOCK", 8)
    before, found = mx.set_cache_limit(1 << 30), []
    try:
        for allowance in (1e6, 1e9):
            monkeypatch.setattr(device, "SPARE_BUFFERS", allowance)
            found.append(spare_memory(tokens=200, heads=4) * 1e9)
    finally:
        mx.set_cache_limit(before)
    assert found[0] < 3e6 < found[1]
