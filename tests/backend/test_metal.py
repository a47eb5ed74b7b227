"""Screens for what passes on a CPU and fails on a Mac, run on the graph that a GPU would take."""

from unittest.mock import patch

import mlx.core as mx
import numpy as np
import pytest
import step_graph
import tiny

from mlxgpt.backend.forms import FORMS, use_form
from mlxgpt.backend.lanes import on_lane
from mlxgpt.config import SampleConfig, TrainConfig
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.generation import sampler
from mlxgpt.generation.choosing import next_tokens
from mlxgpt.generation.compiled import CompiledModel
from mlxgpt.generation.engine import generate
from mlxgpt.generation.request import Request
from mlxgpt.model.build import checked_ids, weights_of
from mlxgpt.model.cache import KVCache
from mlxgpt.model.loss import next_token_loss
from mlxgpt.model.tap import no_tap

pytestmark = pytest.mark.usefixtures("on_cpu")

MOST_BUFFERS = 28  # Metal takes 31, and a kernel needs some for shapes and strides
EVERYTHING = dict(batch_size=3, dropout=0.1, precision="bfloat16")


def mac_only_failures(function, *arguments):
    """The primitives that a function traces to and Metal would refuse."""
    records = []
    plain = {"swiglu": FORMS["written"]["swiglu"]}  # MLX cannot export a custom gradient.
    with patch.dict(FORMS["fused"], plain), patch.dict(FORMS["one_token"], plain):
        mx.export_function(records.append, function, *arguments)
    primitives = [record for record in records if record["type"] == "primitive"]
    assert primitives
    return [
        record["name"]
        for record in primitives
        for _, _, dtype in record["outputs"]
        if dtype == mx.float64 or (record["name"].startswith("Scatter") and dtype.size == 8)
    ]


def widest_kernel(nodes):
    return max(arrays for name, arrays in nodes if name.startswith("Compiled"))


def test_the_screens_catch_what_they_look_for():
    with mx.stream(mx.cpu):
        assert mac_only_failures(lambda x: x.astype(mx.float64), mx.ones(3)) == ["AsType"]
        counts = mx.ones(3, mx.int64)
        assert mac_only_failures(lambda x: x.at[mx.array([0, 2])].add(1), counts) == ["Scatter"]
    added = mx.compile(lambda a, b, c, d: (a + b) * (c + d))(*(mx.ones(2) for _ in range(4)))
    assert widest_kernel(step_graph.nodes_of([added])) == 5


@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_the_step_has_no_float64_and_no_64_bit_scatter(family):
    step, batch = step_graph.one_step(tiny.config(family), TrainConfig(**EVERYTHING))

    def update(*arrays):
        step.update(dict(zip(batch, arrays, strict=True)), None, mx.array(0.1))
        return list(weights_of(step.model).values())

    with use_form(FORMS["fused"]):
        assert mac_only_failures(update, *batch.values()) == []


def test_the_engine_has_no_float64_and_no_64_bit_scatter():
    """Rows of different lengths and settings, since only those scatter."""
    model, _ = tiny.random_model(tiny.config("modern"))
    configs = SampleConfig(top_k=5, top_p=0.9, min_p=0.1, presence_penalty=1), SampleConfig(1, 0)

    def step(ids):
        cache = model.new_cache(2)
        model(mx.ones((2, 3), mx.int32), cache.advance(3, [3, 1]))
        logits = sampler.decode(model, ids, cache)
        return next_tokens(
            CompiledModel(model), logits, [Request([1], config) for config in configs]
        )

    with use_form(FORMS["fused"]):
        assert mac_only_failures(step, mx.ones((2, 1), mx.int32)) == []
    assert checked_ids(np.arange(3, dtype=np.int64), tiny.config("mini")).dtype == mx.int32


@pytest.mark.parametrize("optimizer", ["muon", "normuon", "adamw"])
@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_no_fused_kernel_has_more_buffers_than_metal_allows(family, optimizer):
    training = TrainConfig(optimizer=optimizer, **EVERYTHING)
    nodes = step_graph.step_nodes(tiny.config(family, layers=14), training)
    assert widest_kernel(nodes) <= MOST_BUFFERS


def test_the_optimisers_launches_do_not_grow_with_depth():
    def extra(layers):
        config = tiny.config("modern", layers=layers)
        muon, adamw = (TrainConfig(optimizer=rule) for rule in ("muon", "adamw"))
        return step_graph.launches(config, muon) - step_graph.launches(config, adamw)

    assert extra(2) == extra(7) > 0


@pytest.mark.parametrize(("length", "avoided"), [(1, True), (8, True), (9, False)])
def test_short_rows_avoid_the_attention_kernel_that_has_no_gradient(monkeypatch, length, avoided):
    masks, attention = [], mx.fast.scaled_dot_product_attention

    def recorded(*arrays, mask, **options):
        masks.append(mask)
        return attention(*arrays, mask=mask, **options)

    monkeypatch.setattr(mx.fast, "scaled_dot_product_attention", recorded)
    model, _ = tiny.random_model(tiny.config("modern", width=128, heads=2))
    ids = mx.arange(length)[None]
    batch = {"inputs": ids, "targets": ids + 1, "weights": mx.ones(ids.shape)}
    with use_form(FORMS["fused"]):
        next_token_loss(model, batch, no_tap)
    assert [isinstance(mask, mx.array) for mask in masks] == [avoided] * 2


def test_sampling_traces_a_fixed_few_shapes_however_long_it_runs(monkeypatch):
    lengths = []

    def recorded(cache, k, v):
        lengths.append(k.shape[2])
        return extend(cache, k, v)

    extend = KVCache.extend
    monkeypatch.setattr(KVCache, "extend", recorded)
    model, _ = tiny.random_model(tiny.config("mini", layers=1))
    assert len([*generate(model, [1, 2, 3], SampleConfig(60, temperature=0))]) == 60
    # The prompt, and then one token and a window that has slid: each once plain, and once traced.
    assert lengths == [4, 1, 1, 11, 11]


@pytest.mark.parametrize(("heads", "fused"), [(2, True), (8, False), (4, False)])
def test_attention_counts_as_one_node_only_where_metal_fuses_it(monkeypatch, heads, fused):
    spelled_out, attention = [], mx.fast.scaled_dot_product_attention
    monkeypatch.setattr(
        mx.fast,
        "scaled_dot_product_attention",
        lambda *arrays, **options: spelled_out.append(1) or attention(*arrays, **options),
    )
    config, training = tiny.config("mini", width=128, heads=heads), TrainConfig(batch_size=3)
    step_graph.metal_launches(config, training)
    assert len(spelled_out) == (0 if fused else config.layers)


def test_the_first_lane_is_the_current_stream_whichever_was_used_before():
    for stream in (mx.default_stream(mx.cpu), mx.new_stream(mx.cpu)):
        for lane in range(2):
            with mx.stream(stream), on_lane(lane):
                assert (mx.default_stream(mx.cpu) == stream) == (lane == 0)


@pytest.mark.parametrize("changes", [{"mlp_bias": True}, {"lora": 2}])
def test_the_gradient_of_swiglu_compiles_after_a_sum(changes):
    losses = []
    for form in ("fused", "cpu", "written"):
        config = tiny.config("llama", layers=1, **changes)
        step, batch = step_graph.one_step(config, TrainConfig(batch_size=2, optimizer="adamw"))
        with use_form(FORMS[form]):
            losses.append([float(step(batch, 0.01)[0]) for _ in range(3)])
    np.testing.assert_allclose(losses[:2], [losses[2]] * 2, atol=1e-4)
