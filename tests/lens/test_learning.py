"""One step of gradient descent, against finite differences of the NumPy reference."""

import mlx.core as mx
import numpy as np
import pytest
import tiny
from looked_into import descended, gradient_by_differences, norm_of, token_losses

from mlxgpt.backend.device import USABLE_MEMORY
from mlxgpt.families import DECODERS
from mlxgpt.lens.learning import Gradient, bytes_for_step
from mlxgpt.lens.trace import Trace, log_probabilities
from mlxgpt.model.build import assemble, new_model, trainable_weights, weights_of
from mlxgpt.presets import PRESETS
from mlxgpt.sizes import parameters_by_part

IDS = [3, 1, 4, 1, 5]
SIZES = dict(vocab_size=7, context=6, width=8, heads=2, mlp_width=3)


@pytest.mark.parametrize("family", [*DECODERS, "mlp"])
def test_the_losses_the_gradient_and_the_update_match_numpy(family):
    special = {"mlp": dict(window=3), "llama": dict(kv_heads=1)}.get(family, {})
    config = tiny.config(family, **SIZES, **special)
    network, weights = tiny.random_model(config)
    found, grads = Gradient(network, IDS), gradient_by_differences(weights, config, IDS)

    assert found.losses == pytest.approx(token_losses(weights, config, IDS), abs=1e-4)
    for rate in (0.03, 1):
        expected = token_losses(descended(weights, grads, rate), config, IDS)
        assert found.losses_after(rate) == pytest.approx(expected, abs=2e-3)
    assert all(np.array_equal(w, weights[name]) for name, w in weights_of(network).items())

    expected = {
        "token embedding": norm_of(grads, "tokens"),
        "position embedding": norm_of(grads, "positions"),
        "attention": norm_of(grads, "attention"),
        "MLP": norm_of(grads, "hidden" if family == "mlp" else "mlp"),
        "block norms": np.hypot(norm_of(grads, "attention_norm"), norm_of(grads, "mlp_norm")),
        "final norm": norm_of({n: g for n, g in grads.items() if "blocks" not in n}, "norm"),
        "output head": norm_of(grads, "head"),
    }
    assert list(found.norms()) == list(parameters_by_part(config))
    assert found.norms() == pytest.approx({p: n for p, n in expected.items() if n}, rel=1e-3)
    if family != "mlp":
        second = found.norms("blocks.1.")["attention"]
        assert second == pytest.approx(norm_of(grads, "1", "attention"), rel=1e-3)


@pytest.mark.parametrize("held", [dict(bits=4), dict(lora=2), dict(bits=8, lora=2)])
def test_a_quantised_or_adapted_model_learns_in_all_its_weights(held):
    config = tiny.config("qwen2", width=32, heads=2, mlp_width=32, **held)
    network = assemble(config, weights_of(tiny.random_model(config.plain())[0]), adapter_of(config))
    found, logits = Gradient(network, IDS), Trace(network, IDS).lens()
    own = -log_probabilities([*logits][-1])[range(4), IDS[1:]]
    assert found.losses == pytest.approx(own, abs=1e-3)
    assert all(found.norms().values()) and found.losses_after(0.001).mean() < found.losses.mean()


def adapter_of(config):
    """Random, because a fresh adapter adds nothing and could be dropped unnoticed."""
    if not config.lora:
        return None
    shapes, rng = trainable_weights(new_model(config)), np.random.default_rng(1)
    return {name: mx.array(rng.normal(0, 0.1, w.shape), mx.float32) for name, w in shapes.items()}


def test_spare_rows_of_the_head_are_left_out_as_in_a_trace():
    network, weights = tiny.random_model(config := tiny.config("gpt2"))
    fewer = weights | {"tokens.weight": weights["tokens.weight"][:9]}
    assert Gradient(network, IDS, 9).losses == pytest.approx(
        token_losses(fewer, config, IDS), abs=1e-4
    )


def test_an_8_gb_mac_has_room_for_a_step_of_gpt2_but_not_of_the_next_size():
    small, medium = (bytes_for_step(PRESETS[name].model) for name in ("gpt2", "gpt2-medium"))
    assert small < 8 * 2**30 * USABLE_MEMORY < medium
