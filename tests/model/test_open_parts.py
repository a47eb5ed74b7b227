"""Grouped-query attention, Llama's settings, quantised weights and adapters, against NumPy."""

import random
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest
import step_graph
import tiny

from mlxgpt import reference
from mlxgpt.backend import forms
from mlxgpt.backend.forms import FORMS, use_form
from mlxgpt.config import RopeScaling, SampleConfig, TrainConfig
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.generation import batch, scheduler
from mlxgpt.generation.engine import generate
from mlxgpt.model.build import assemble, float_weights, new_model, trainable_weights, weights_of
from mlxgpt.model.loss import next_token_loss
from mlxgpt.sizes import count_parameters, count_trainable, weight_bytes
from mlxgpt.tools.trials import batch_on_device, in_float64
from mlxgpt.training.step import loss_and_grads

IDS = np.array([4, 30, 7, 7, 1, 19, 2, 30, 11])


def random_config(seed):
    pick = random.Random(seed).choice
    kv_heads = pick([1, 2, 3])
    return tiny.config(
        pick([*GPT_FAMILIES][1:]),
        heads=kv_heads * pick([1, 2, 4]),
        kv_heads=kv_heads,
        head_dim=pick([6, 10]),
        rope_base=pick([None, 30.0]),
        rope_scaling=pick([None, RopeScaling(4, 0.5, 2, 20)]),
        norm_epsilon=pick([None, 0.3]),
        **{name: pick([None, True, False]) for name in ("attention_bias", "mlp_bias", "tied_head")},
    )


@pytest.mark.parametrize("form", ["written", "fused", "cpu"])
@pytest.mark.parametrize("seed", range(12))
def test_any_settings_give_the_references_logits_and_gradients(seed, form):
    model, weights = tiny.random_model(config := random_config(seed))
    assert count_parameters(config) == sum(weight.size for weight in weights.values())
    with use_form(FORMS[form]):
        cache = model.new_cache()
        logits = [model(mx.array(p)[None], cache.advance(len(p)))[0] for p in np.split(IDS, [4, 5])]
        _, grads, count = loss_and_grads(model, next_token_loss, batch_on_device(IDS[None]))
    np.testing.assert_allclose(
        mx.concatenate(logits), reference.logits(weights, config, IDS), atol=1e-4
    )
    name = "blocks.0.attention.qkv.weight"
    direction = np.random.default_rng(seed).normal(size=weights[name].shape)
    slope = reference.derivative(weights, config, IDS, name, direction)
    assert np.vdot(grads[name] / count, direction) == pytest.approx(slope, abs=1e-3)


def with_random_adapter(family, bits):
    plain = tiny.config(
        family, width=32, heads=4, kv_heads=2 if family != "mini" else None, mlp_width=64
    )
    config, rng = replace(plain, bits=bits, lora=3, lora_tokens=(30, 4)), np.random.default_rng(1)
    fresh = trainable_weights(new_model(config))
    adapter = {name: mx.array(rng.normal(0, 0.1, a.shape)) for name, a in fresh.items()}
    return assemble(config, weights_of(tiny.random_model(plain)[0]), adapter, mx.float32)


@pytest.mark.parametrize("form", ["written", "fused", "cpu"])
@pytest.mark.parametrize(
    ("family", "bits"), [("mini", None), ("gpt2", 8), ("qwen2", 4), ("modern", 5)]
)
def test_an_adapter_and_its_gradients_are_the_references(family, bits, form, monkeypatch):
    monkeypatch.setattr("mlxgpt.backend.cpu.UNPACKED_AT_ONCE", 700)  # several uneven slices
    model = with_random_adapter(family, bits)
    config, held = model.config, reference.unpacked(in_float64(weights_of(model)), bits)
    expected = reference.with_lora(held, config)
    for name, array in float_weights(model).items():
        np.testing.assert_allclose(array, expected[name], atol=1e-5)
    with use_form(FORMS[form]):
        logits = model(mx.array(IDS)[None])[0]
        _, grads, count = loss_and_grads(model, next_token_loss, batch_on_device(IDS[None]))
    np.testing.assert_allclose(logits, reference.logits(expected, config, IDS), atol=2e-4)
    assert sum(grad.size for grad in grads.values()) == count_trainable(config)
    assert not any(".frozen" in name or "norm" in name for name in grads)
    rng = np.random.default_rng(2)
    direction = {name: rng.normal(size=grad.shape) for name, grad in grads.items()}
    up, down = (
        reference.loss(
            reference.with_lora(
                held | {n: held[n] + step * d for n, d in direction.items()}, config
            ),
            config,
            IDS,
        )
        for step in (1e-7, -1e-7)
    )
    slope = sum(np.vdot(grads[name] / count, direction[name]) for name in grads)
    assert slope == pytest.approx((up - down) / 2e-7, rel=1e-3)


def test_a_fresh_adapter_changes_nothing():
    model, _ = tiny.random_model(tiny.config("llama"))
    config = replace(model.config, lora=2, lora_tokens=(4,))
    adapted = assemble(config, weights_of(model), trainable_weights(new_model(config)))
    np.testing.assert_allclose(adapted(mx.array(IDS)[None]), model(mx.array(IDS)[None]), atol=1e-6)


def test_the_memory_that_quantised_weights_take_is_known_beforehand():
    config = tiny.config("llama", vocab_size=500, width=256, heads=4, mlp_width=512, bits=4)
    model = assemble(config, weights_of(new_model(config)))
    held = sum(array.nbytes for array in weights_of(model).values())
    assert weight_bytes(config) == pytest.approx(held, rel=0.01)


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("bits", [None, 8])
@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
@pytest.mark.slow
def test_a_gpu_keeps_half_precision(dtype, bits, monkeypatch):
    wide, _ = tiny.random_model(tiny.config("llama", width=32, heads=2, mlp_width=64), spread=0.1)
    half = {name: array.astype(dtype) for name, array in weights_of(wide).items()}
    assert assemble(wide.config, half).precision == mx.float32
    monkeypatch.setattr(forms, "on_gpu", lambda: True)
    model = assemble(replace(wide.config, bits=bits), half)
    assert {array.dtype for array in weights_of(model).values()} - {mx.uint32} == {dtype}
    logits = model(mx.array(IDS)[None])
    assert logits.dtype == dtype
    np.testing.assert_allclose(logits.astype(mx.float32), wide(mx.array(IDS)[None]), atol=0.05)
    assert len([*generate(model, IDS, SampleConfig(5))]) == 5


def test_a_lora_step_has_no_kernel_too_wide_for_metal():
    config = tiny.config("llama", layers=14, kv_heads=1, lora=2, lora_tokens=(3,))
    nodes = step_graph.step_nodes(
        config, TrainConfig(batch_size=3, optimizer="adamw", precision="bfloat16")
    )
    assert max(arrays for name, arrays in nodes if name.startswith("Compiled")) <= 28


@pytest.mark.parametrize("length", [3, 4, 9, 13])
def test_a_prompt_read_in_blocks_and_a_growing_cache_change_nothing(length, monkeypatch):
    model, _ = tiny.random_model(tiny.config("llama", context=30, kv_heads=1), spread=0.6)
    prompt, config = np.resize(IDS, length).tolist(), SampleConfig(40, seed=0)
    whole = [*generate(model, prompt, config)]
    monkeypatch.setattr(scheduler, "PIECE", 4)
    monkeypatch.setattr(batch, "BLOCK", 4)
    assert [*generate(model, prompt, config)] == whole
