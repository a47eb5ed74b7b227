"""Gemma 3, LFM2, Qwen3.5 and SmolLM3 against NumPy, and the loss in pieces."""

import random
from dataclasses import replace
from itertools import chain

import mlx.core as mx
import numpy as np
import pytest
import step_graph
import tiny

from mlxgpt import reference, reference_mixed, sizes
from mlxgpt.backend.forms import FORMS, as_written, use_form
from mlxgpt.config import SampleConfig, TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.families import MIXED_FAMILIES
from mlxgpt.generation import scheduler
from mlxgpt.generation.engine import Engine
from mlxgpt.generation.request import Request
from mlxgpt.model import delta_net, pieces
from mlxgpt.model.build import assemble, new_model, trainable_weights, weights_of
from mlxgpt.model.loss import next_token_loss
from mlxgpt.sizes import count_parameters, count_trainable
from mlxgpt.tools.trials import batch_on_device, in_float64, worst_error
from mlxgpt.training.step import loss_and_grads

IDS = np.array([4, 30, 7, 7, 1, 19, 2, 30, 11, 5, 9])
families = pytest.mark.parametrize("family", MIXED_FAMILIES)


def model_of(family, **changes):
    settings = dict(layers=3, heads=4, kv_heads=2, head_dim=10, rope_base=50.0) | changes
    return tiny.random_model(tiny.config(family, **settings))


@families
@pytest.mark.parametrize("form", ["written", "fused", "cpu"])
def test_logits_and_gradients_are_the_references(family, form, monkeypatch):
    monkeypatch.setattr(delta_net, "CHUNK", 3)
    model, weights = model_of(family)
    config, rng = model.config, np.random.default_rng(0)
    assert count_parameters(config) == sum(weight.size for weight in weights.values())
    with use_form(FORMS[form]):
        whole, cache = model(mx.array(IDS)[None])[0], model.new_cache()
        parts = np.split(IDS, [2, 3, 4, 10])
        cached = [model(mx.array(part)[None], cache.advance(len(part)))[0] for part in parts]
        _, grads, count = loss_and_grads(model, next_token_loss, batch_on_device(IDS[None]))
    for logits in (whole, mx.concatenate(cached)):
        np.testing.assert_allclose(logits, reference.logits(weights, config, IDS), atol=1e-4)
    for name in [name for name in grads if name.startswith(("tokens.", "blocks.0.attention"))]:
        direction = rng.normal(size=weights[name].shape)
        slope = reference.derivative(weights, config, IDS, name, direction)
        assert np.vdot(grads[name] / count, direction) == pytest.approx(slope, 1e-3, 1e-3), name


def delta_inputs(length, repeated):
    rng = np.random.default_rng(length)
    q, k = rng.normal(size=(2, 2, 3, length, 5))
    k = np.broadcast_to(k[:, :, :1], k.shape) if repeated else k
    log_decay, beta = -rng.exponential(0.2, (2, 3, length, 1)), rng.random((2, 3, length, 1))
    if repeated:  # With one key throughout and nothing forgotten, a power series fails.
        log_decay, beta = 0 * log_decay, 1 - beta / 100
    unit = k / np.linalg.norm(k, axis=-1, keepdims=True)
    return q, unit, rng.normal(size=(2, 3, length, 7)), log_decay, beta


@pytest.mark.parametrize(("length", "repeated"), [(2, 0), (37, 0), (64, 1), (150, 0), (150, 1)])
def test_chunks_give_the_recurrence_and_its_gradients(length, repeated):
    inputs = delta_inputs(length, repeated)
    arrays = [*map(mx.array, inputs), mx.zeros((2, 3, 5, 7))]
    q, k, v, log_decay, beta = (x[1, 2] for x in inputs)
    expected = reference_mixed.delta_rule(q, k, v, np.exp(log_decay), beta)
    np.testing.assert_allclose(delta_net.delta_chunks(*arrays)[0][1, 2], expected, atol=1e-4)

    def stepwise(*arrays):
        *arrays, state = arrays
        outputs = []
        for position in zip(*(mx.split(x, length, axis=2) for x in arrays), strict=True):
            output, state = delta_net.delta_step(*position, state)
            outputs.append(output)
        return mx.concatenate(outputs, axis=2), state

    arrays[-1] = mx.random.normal((2, 3, 5, 7), key=mx.random.key(0))
    directions = [arrays[2][::-1], arrays[-1][::-1]]
    found, wanted = (
        in_float64(dict(enumerate(chain(*mx.vjp(rule, arrays, directions)))))
        for rule in (delta_net.delta_chunks, stepwise)
    )
    assert worst_error(found, wanted) < 1e-3


@families
@pytest.mark.slow
def test_rows_that_join_leave_and_share_prefixes_are_each_as_if_alone(family, monkeypatch):
    monkeypatch.setattr(scheduler, "PIECE", 7)
    (model, weights), rng = model_of(family, context=60), random.Random(0)
    engine, prompts = Engine(model), [rng.choices(range(31), k=n) for n in (1, 2, 6, 7, 9, 19)]
    for _ in range(2):  # The second time, each prompt goes on from a kept one.
        requests = [Request(p, SampleConfig(rng.randint(2, 7), temperature=0)) for p in prompts]
        for request in engine.run(requests):
            logits = reference.logits(weights, model.config, request.prompt + request.ids[:-1])
            assert request.ids == logits[len(request.prompt) - 1 :].argmax(-1).tolist()
        prompts = [request.prompt + request.ids + [3, 4] for request in requests]
    assert all(request.cached for request in requests)


def with_adapter(model, **settings):
    config, rng = replace(model.config, lora=3, **settings), np.random.default_rng(1)
    fresh = trainable_weights(new_model(config))
    adapter = {name: mx.array(rng.normal(0, 0.1, a.shape)) for name, a in fresh.items()}
    assert count_trainable(config) == sum(array.size for array in adapter.values())
    return assemble(config, weights_of(model), adapter, mx.float32)


@families
def test_an_adapter_on_quantised_weights_is_the_references(family):
    model = with_adapter(model_of(family, width=32, mlp_width=64)[0], bits=8, lora_tokens=(30, 4))
    merged = reference.with_lora(reference.unpacked(in_float64(weights_of(model)), 8), model.config)
    expected = reference.logits(merged, model.config, IDS)
    np.testing.assert_allclose(model(mx.array(IDS)[None])[0], expected, atol=3e-4)


@families
@pytest.mark.slow
def test_a_step_has_no_kernel_too_wide_for_metal(family):
    config = tiny.config(family, layers=4, context=200, lora=2, vocab_size=400_000)
    nodes = step_graph.step_nodes(config, TrainConfig(batch_size=3, optimizer="adamw"))
    assert max(arrays for name, arrays in nodes if name.startswith("Compiled")) <= 28


@pytest.mark.parametrize(
    "change",
    [dict(kinds=("delta",)), dict(kinds=("window",) * 2), dict(key_heads=4), dict(kernel=1)],
)
def test_impossible_mixers_are_refused(change):
    config = tiny.config("qwen3_5")
    with pytest.raises(MlxgptError):
        replace(config, mixing=replace(config.mixing, **change))


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(sizes, "MOST_LOGITS", 6 * 31)


@pytest.mark.parametrize("family", ["mini", "gpt1", "gemma3"])
@pytest.mark.parametrize("adapter", [None, {}, {"lora_tokens": (30, 4)}])
def test_the_loss_in_pieces_is_the_plain_loss(family, adapter, small_pieces):
    model, _ = tiny.random_model(tiny.config(family))
    model = model if adapter is None else with_adapter(model, **adapter)
    batch = batch_on_device(np.stack([IDS, IDS[::-1]]))
    batch["weights"] = mx.random.uniform(shape=(2, 10), key=mx.random.key(0))
    assert pieces.piece_size(model, 20) == (6 if adapter is None else 3)
    found, wanted = (
        in_float64(grads | {"loss": loss})
        for loss, grads, _ in (
            loss_and_grads(model, loss_fn, batch) for loss_fn in (pieces.text_loss, next_token_loss)
        )
    )
    assert worst_error(found, wanted) < 1e-4
    x = model.hidden_states(batch["inputs"])
    assert mx.array_equal(pieces.likeliest_tokens(model, x), model.lm_head(x).argmax(-1))


def test_a_loss_of_ones_own_is_given_the_whole_batch(small_pieces, monkeypatch):
    model = new_model(tiny.config("mini"))
    with as_written():
        assert pieces.piece_size(model, 20) == 20
    monkeypatch.setattr(pieces, "loss_is_edited", lambda: True)
    assert pieces.piece_size(model, 20) == 20
