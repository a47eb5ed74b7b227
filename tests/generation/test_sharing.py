"""One model, used as a web app or a notebook uses it: from several threads, and in any order."""

from concurrent.futures import ThreadPoolExecutor

import exported
import numpy as np
import pytest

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
