"""--as-written runs every equation as model/ has it, even one that was replaced in Python."""

import math

import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import command, report, write_text

import mlxgpt
from mlxgpt.backend import cpu
from mlxgpt.backend.forms import FORMS, current_form
from mlxgpt.config import SampleConfig
from mlxgpt.generation.engine import generate
from mlxgpt.model import attention
from mlxgpt.model.tap import no_tap

pytestmark = pytest.mark.usefixtures("on_cpu")

FLAGS = [*tiny.FLAGS, "--preset=modern", "--steps=3"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    return report("train", write_text(folder), *FLAGS, "--out", folder / "run")


@pytest.fixture
def calls(monkeypatch):
    """The names of the written equations that have been called."""
    called = set()
    for name, written in FORMS["written"].items():
        noted = lambda *a, name=name, written=written: called.add(name) or written(*a)  # noqa: E731
        monkeypatch.setitem(FORMS["written"], name, noted)
    return called


def test_training_as_written_runs_every_equation_to_the_same_loss(run, calls, tmp_path):
    flags = [write_text(tmp_path), *FLAGS, "--out", tmp_path / "my run", "--as-written"]
    written = report("train", *flags)
    assert calls == FORMS["written"].keys() - {
        "layer_norm",
        "gelu",
        "project_quantized",
        "convolve",
        "silu",
    }
    assert written["loss"] == pytest.approx(run["loss"], abs=1e-4)
    assert "as written in model/" in written["notes"] and "as written" not in run["notes"]
    assert written["notes"].rstrip().endswith("my run' --as-written")


def test_sampling_runs_the_written_attention_only_when_asked(run, calls):
    sample = ("sample", "--model", run["run"], "--prompt=the king", "--seed=0", "--max-tokens=20")
    usual = command(*sample).stdout
    assert ("attend" in calls) == (current_form() is FORMS["written"])
    assert command(*sample, "--as-written").stdout == usual and "attend" in calls


def test_an_edited_loss_is_what_python_trains_with_inside_the_block(monkeypatch, tmp_path):
    written = FORMS["written"]["cross_entropy"]
    monkeypatch.setitem(FORMS["written"], "cross_entropy", lambda *a: 2 * written(*a))
    options, before = tiny.OPTIONS | dict(steps=1), current_form()
    with mlxgpt.as_written():
        result = mlxgpt.train(write_text(tmp_path), out=tmp_path / "run", **options)
    assert result.initial_loss == pytest.approx(2 * math.log(280), abs=0.05)
    assert current_form() is before


def test_an_edited_mask_holds_in_the_sampler_too(monkeypatch):
    def sliding(positions, keys):
        distance = positions[:, None] - mx.arange(keys)
        return (distance >= 0) & (distance < 2)

    model, _ = tiny.random_model(tiny.config("modern"), spread=0.6)
    config, ids = SampleConfig(6, temperature=0), [5, 1, 7, 2]
    causal = [*generate(model, ids, config)]
    monkeypatch.setattr(attention.causal_mask, "__code__", sliding.__code__)
    with mlxgpt.as_written():
        found = [*generate(model, ids, config)]
        expected = model(mx.array([ids + found]))[0, 3:-1].argmax(axis=-1).tolist()
    assert found == expected != causal


@pytest.mark.parametrize("length", [8, 11])
def test_attention_in_blocks_has_the_written_values_and_gradients(monkeypatch, length):
    monkeypatch.setattr(cpu, "QUERY_BLOCK", 4)
    rng = np.random.default_rng(length)
    *qkv, slope = (mx.array(rng.normal(size=(2, 3, length, 5))) for _ in range(4))
    found, expected = (
        mx.vjp(lambda *x, form=form: FORMS[form]["attend"](*x, None, no_tap), qkv, [slope])
        for form in ("cpu", "written")
    )
    np.testing.assert_allclose([*found[0], *found[1]], [*expected[0], *expected[1]], atol=1e-5)
