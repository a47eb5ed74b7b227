"""One model, used as a web app or a notebook uses it: from several threads, and in any order."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import exported
import numpy as np
import pytest

import mlxgpt
from mlxgpt.backend.forms import FORMS
from mlxgpt.config import SampleConfig
from mlxgpt.generation.request import Request
from mlxgpt.model import attention

pytestmark = pytest.mark.usefixtures("on_cpu")

GREEDY = dict(max_tokens=8, temperature=0)


def test_another_thread_can_use_the_model_while_it_is_being_compiled(monkeypatch):
    model, frequencies, found = exported.model("llama", layers=1), attention.rope_frequencies, []
    expected = model.logits([1, 2])

    def in_every_pass(config):
        with monkeypatch.context() as patch, ThreadPoolExecutor(1) as other:
            patch.setattr(attention, "rope_frequencies", frequencies)
            found.append(other.submit(model.logits, [1, 2]).result())
        return frequencies(config)

    monkeypatch.setattr(attention, "rope_frequencies", in_every_pass)
    model.generate("the", heal=False, **GREEDY)
    assert len(found) == 3  # the prompt, a plain step, and the trace
    np.testing.assert_allclose(found, [expected] * 3, atol=1e-5)


@pytest.mark.parametrize("family", ["llama", "mlp"])
def test_each_piece_of_a_stream_may_be_taken_on_another_thread(family):
    """As Gradio and Starlette take them."""
    model = exported.model(family, **(dict(window=4) if family == "mlp" else {}))
    expected, pieces = list(model.stream("the", **GREEDY)), model.stream("the", **GREEDY)
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        threads = islice(cycle([one, other]), len(expected) + 1)
        found = [thread.submit(next, pieces, None).result() for thread in threads]
    assert len(expected) > 2 and found == [*expected, None]


def test_a_stream_keeps_what_it_gained_while_another_was_read():
    model, config = exported.model("llama"), SampleConfig(**GREEDY)
    engine, request = model.engine(), model.request("the", config)
    first = next(pieces := engine.stream(request))
    engine.finish([model.request("a", config)])
    assert first != request.text == first + "".join(pieces)


def test_an_engine_that_is_kept_follows_as_written(monkeypatch):
    model, written, calls = exported.model("llama"), FORMS["written"]["attend"], []
    engine = model.engine()
    engine.finish([Request([1], SampleConfig(**GREEDY))])
    monkeypatch.setitem(FORMS["written"], "attend", lambda *a: calls.append(a) or written(*a))
    with mlxgpt.as_written():
        engine.finish([Request([2], SampleConfig(**GREEDY))])
    assert calls
