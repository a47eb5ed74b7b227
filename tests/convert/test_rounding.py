"""Fewer bits neither overflow a model nor take its adapter away."""

import json
from dataclasses import replace
from pathlib import Path

import exported
import mlx.core as mx
import needs
import numpy as np
import pytest
from peers import llama_logits, their_logits

import mlxgpt
from mlxgpt.model.build import assemble, new_model, trainable_weights, weights_of

TEXT = "the king sees"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model_in(dtype, gain=1):
    """`gain` multiplies what an MLP computes inside, and adds to the stream."""
    model = exported.model("llama", width=64, heads=2, mlp_width=128)
    model.network.blocks[1].mlp.up.weight *= gain
    model.network.apply(lambda array: array.astype(dtype).astype(mx.float32))
    return model


def with_adapter(model, size, bits=None):
    config = replace(model.config, lora=2, bits=bits)
    adapter = trainable_weights(new_model(config))
    for name in [name for name in adapter if name.endswith("lora_b")]:
        adapter[name] = size * mx.random.normal(adapter[name].shape, key=mx.random.key(0))
    return replace(model, network=assemble(config, weights_of(model.network), adapter))


@pytest.mark.parametrize("bits", [16, 4])
@pytest.mark.parametrize(
    ("dtype", "gain", "written"),
    [
        ("bfloat16", 1, "bfloat16"),
        ("float16", 1, "float16"),
        ("float32", 1, "float16"),
        ("float32", 256, "bfloat16"),
    ],
)
def test_a_model_keeps_its_16_bit_type_unless_it_needs_more_range(dtype, gain, written, bits):
    model = model_in(getattr(mx, dtype), gain)
    folder = mlxgpt.export(model, "out", bits=bits)
    assert json.loads((folder / "config.json").read_text())["dtype"] == written
    types = {array.dtype for array in mx.load(str(folder / "model.safetensors")).values()}
    assert types - {mx.uint32} == {getattr(mx, written)}
    if dtype == written and bits == 16:
        ids = model.prompt_ids(TEXT)
        np.testing.assert_array_equal(mlxgpt.load(folder).logits(ids), model.logits(ids))


@pytest.mark.oracle
@pytest.mark.parametrize("program", ["transformers", "mlx_lm", "gguf"])
def test_activations_beyond_float16_do_not_overflow(program):
    library, model = needs.module(program), model_in(mx.bfloat16, gain=256)
    ids = model.prompt_ids(TEXT)
    path = mlxgpt.export(model, Path("out.gguf" if program == "gguf" else "out"), bits=16)
    if program == "transformers":
        theirs = library.AutoModelForCausalLM.from_pretrained(path, dtype="auto")
        theirs.lm_head.register_forward_hook(lambda layer, inputs, output: output.float())
        found = their_logits(theirs, ids)[-1]
    elif program == "mlx_lm":
        found = np.array(library.load(str(path))[0](mx.array([ids]))[0, -1].astype(mx.float32))
    else:
        found = llama_logits(path.absolute(), TEXT)
    expected = model.logits(ids)[-1]
    assert np.std(found - expected) < 0.1 * np.std(expected)


@pytest.mark.parametrize(
    ("base_bits", "size", "bits", "out"),
    [(4, 1e-3, 4, "out"), (None, 2e-5, 16, "out"), (None, 2e-5, 16, "out.gguf")],
)
def test_rounding_that_would_undo_an_adapter_is_refused(base_bits, size, bits, out):
    if out == "out.gguf":
        needs.module("gguf")
    model = with_adapter(model_in(mx.bfloat16), size, base_bits)
    with pytest.raises(mlxgpt.MlxgptError, match="would distort this adapter"):
        mlxgpt.export(model, out, bits=bits)
    assert not list(Path().iterdir())
    mlxgpt.export(model, out, bits=32)


def test_the_same_adapter_outlives_the_rounding_of_a_base_that_is_off_the_grid():
    mlxgpt.export(with_adapter(model_in(mx.bfloat16), 1e-3), "out", bits=4)
    assert mlxgpt.load("out").config.bits == 4
