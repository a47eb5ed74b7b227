"""Measuring a machine, with a clock that the test sets."""

import pytest

from mlxgpt.planning import speed


@pytest.mark.parametrize("waiting", [1e-5, 0.012, 0.03])
@pytest.mark.parametrize("flops", [1e9, 4e10, 2e11])
def test_the_peak_is_found_however_long_a_product_waits_for_a_core(monkeypatch, flops, waiting):
    times = []

    def repeat(product, **_):
        (matrix,) = product.__defaults__
        times.append(waiting + 2 * len(matrix) ** 3 / flops)
        return times[-1:]

    monkeypatch.setattr(speed.timeit, "repeat", repeat)
    assert 0.7 * flops < speed.matmul_peak() < flops
    assert max(times) < 0.5
