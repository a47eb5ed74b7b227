"""`export --calibrate`: GPTQ, the bits that it may spend, and what other programs read."""

from pathlib import Path

import exported
import mlx.core as mx
import needs
import numpy as np
import published
import pytest
import tiny
from peers import llama_logits, mlx_lm_logits
from small_runs import refusal, report

import mlxgpt
from mlxgpt import reference
from mlxgpt.convert import calibration
from mlxgpt.convert.gguf_export import TYPES, blocks_of
from mlxgpt.convert.gptq import Grid, gptq, nearest
from mlxgpt.convert.hf_quantization import pack
from mlxgpt.sizes import count_parameters

AFFINE = Grid(32, (4, 5, 6, 8), mx.float16, symmetric=False)
SYMMETRIC = Grid(32, (4, 5, 8), mx.float16, symmetric=True)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mlxgpt.api.export.WINDOWS", 12)
    Path("text.txt").write_text(tiny.text(400))


def layer():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(500, 20)) @ rng.normal(size=(20, 96)) + rng.normal(size=(500, 96))
    return rng.normal(size=(7, 96)).astype(np.float32), inputs


@pytest.mark.parametrize("grid", [AFFINE, SYMMETRIC])
def test_each_column_is_rounded_from_the_least_squares_answer(grid):
    matrix, inputs = layer()
    moments = inputs.T @ inputs
    found = gptq(matrix, moments, grid, 4, damping=0)
    order, floats = np.argsort(-moments.diagonal()), np.array(found.floats())
    for count, column in enumerate(order):
        done, rest = order[:count], order[count:]
        missing = inputs[:, done] @ (matrix - floats)[:, done].T
        wanted = matrix[:, column] + np.linalg.lstsq(inputs[:, rest], missing, rcond=None)[0][0]
        steps = found.scales[:, column // 32], found.biases[:, column // 32]
        assert nearest(wanted, *steps, 15).tolist() == found.numbers[:, column].tolist()
    plain = np.array(mx.dequantize(*mx.quantize(mx.array(matrix), 32, 4), 32, 4))
    assert np.std(inputs @ (floats - matrix).T) < 0.7 * np.std(inputs @ (plain - matrix).T)


@pytest.mark.parametrize("bits", [3, 4, 5, 6, 8])
def test_packed_numbers_are_what_mlx_and_numpy_unpack(bits):
    found = gptq(layer()[0], np.eye(96), AFFINE, bits, 0.1)
    arrays = pack(found.numbers, bits), mx.array(found.scales), mx.array(found.biases)
    np.testing.assert_allclose(mx.dequantize(*arrays, 32, bits), found.floats(), atol=1e-6)
    named = dict(zip(("a.weight", "a.scales", "a.biases"), map(np.array, arrays), strict=True))
    np.testing.assert_allclose(
        reference.unpacked(named, bits)["a.weight"], found.floats(), atol=1e-6
    )


@pytest.mark.parametrize("bits", SYMMETRIC.choices)
def test_blocks_are_what_the_gguf_package_unpacks(bits):
    gguf, found = needs.module("gguf"), gptq(layer()[0], np.eye(96), SYMMETRIC, bits, 0.1)
    data = blocks_of(mx.array(found.numbers), mx.repeat(mx.array(found.scales), 32, axis=1), bits)
    floats = gguf.dequantize(data, gguf.GGMLQuantizationType[TYPES[bits]])
    np.testing.assert_allclose(floats, found.floats(), atol=1e-6)


def test_the_spare_bits_go_to_the_matrices_that_do_harm():
    model = exported.model("llama", width=128, heads=2, mlp_width=256).network
    layers = [
        f"blocks.{n}.{name}"
        for n in (0, 1)
        for name in ("attention.qkv", "attention.output", "mlp.up", "mlp.down")
    ]
    harm = dict.fromkeys([*layers, "tokens"], 0.0) | {layers[1]: 100.0, layers[3]: 1.0}
    bits = calibration.shared_bits(model, harm, Grid(64, (4, 5, 6, 8), mx.float16, False))
    assert bits[layers[1]] == 8 > bits[layers[3]] > bits[layers[2]] == 4


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["modern", "gpt2"])
def test_a_trained_model_changes_less_on_other_text_in_at_most_five_bits(preset):
    options = tiny.OPTIONS | dict(width=192, context=32, preset=preset, steps=40, vocab_size=300)
    model = mlxgpt.load(mlxgpt.train("text.txt", **options).run)
    assert (
        "Calibrating on 384" in report("export", "--out=careful", "--calibrate=text.txt")["notes"]
    )
    ids, errors = model.prompt_ids(tiny.text(9, seed=1))[:32], []
    for folder in ("careful", mlxgpt.export(model, "plain", bits=4)):
        errors.append(np.std(mlxgpt.load(folder).logits(ids) - model.logits(ids)))
    assert errors[0] < 0.6 * errors[1]
    stored = sum(array.nbytes for array in mx.load("careful/model.safetensors").values())
    assert 4.6 < 8 * stored / count_parameters(model.config) <= 5


@pytest.mark.oracle
@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama3", "qwen3_5", "gemma3"])
def test_mlx_lm_and_llama_cpp_read_it(name, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "MOST_BITS", 6.3)  # A tiny model is largely norms and scales.
    needs.module("gguf")
    published.save(name, "model")
    model, prompt = mlxgpt.load("model"), published.TEXTS[0]
    ours = mlxgpt.load(mlxgpt.export(model, "out", calibrate="text.txt"))
    ids = model.prompt_ids(prompt)
    assert ours.config.layer_bits
    np.testing.assert_allclose(mlx_lm_logits("out", ids), ours.logits(ids), atol=5e-4)
    path = mlxgpt.export(model, tmp_path / "out.gguf", calibrate="text.txt")
    assert np.corrcoef(llama_logits(path, prompt), model.logits(ids)[-1])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--bits=8"], "in 4 bits"),
        (["--format=peft"], "in 4 bits"),
        (["--model=small"], "4 bits already"),
        ([], "give at least 640"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(options, words):
    model = exported.model("llama", width=32, heads=2)
    mlxgpt.export(model, "whole"), mlxgpt.export(model, "small", bits=4)
    Path("short.txt").write_text(tiny.text(3))
    options = options if "--model=small" in options else ["--model=whole", *options]
    assert words in refusal("export", "--out=out", "--calibrate=short.txt", *options)
    assert not Path("out").exists()
