"""Linux's own products of a few rows and of a lane's matrices, against NumPy."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest
import tiny

from mlxgpt import reference
from mlxgpt.backend.joined import join
from mlxgpt.backend.lanes import sharing_cores
from mlxgpt.model.build import assemble, weights_of

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these products"),
    pytest.mark.usefixtures("on_cpu"),
]


def random_pair(rng, rows, inputs, outputs):
    return (rng.normal(size=(count, inputs)).astype(np.float32) for count in (rows, outputs))


@pytest.mark.parametrize("seed", range(12))
def test_floats_of_any_shape_match_numpy(seed):
    """Half of these are large enough to be shared among threads."""
    rng = np.random.default_rng(seed)
    rows, outputs = rng.integers(1, [35, 4000 if seed % 2 else 9])
    x, w = random_pair(rng, rows, 8 * rng.integers(8, 30), outputs)
    np.testing.assert_allclose(mx.array(x) @ mx.array(w).T, x @ w.T, atol=1e-4)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("group_size", "rows", "groups", "outputs"),
    [(32, 1, 1, 1), (32, 5, 3, 7), (64, 2, 5, 1001), (128, 100, 2, 13)],
)
def test_quantised_weights_match_their_unpacking_in_numpy(bits, group_size, rows, groups, outputs):
    x, w = random_pair(np.random.default_rng(rows), rows, groups * group_size, outputs)
    packed = tuple(mx.quantize(mx.array(w), group_size, bits))
    joined, views = join(packed, group_size, bits)
    assert all(map(mx.array_equal, views, packed))
    stored = {
        f"w.{n}": np.array(a) for n, a in zip(("weight", "scales", "biases"), packed, strict=True)
    }
    expected = x @ reference.unpacked(stored, bits)["w.weight"].T
    np.testing.assert_allclose(joined.product(mx.array(x)[None])[0], expected, atol=2e-4)


@pytest.mark.parametrize("bits", [2, 3, 6])
def test_other_widths_are_left_to_mlx(bits):
    packed = tuple(mx.quantize(mx.ones((3, 64)), 64, bits))
    assert join(packed, 64, bits)[0] is None


def test_joining_holds_no_second_copy_of_the_weights():
    config = tiny.config("llama", vocab_size=4000, width=128, heads=2, mlp_width=256)
    floats = weights_of(tiny.random_model(config)[0])
    before = mx.get_active_memory()
    model = assemble(replace(config, bits=4), floats)
    mx.synchronize()
    assert model.tokens.joined
    assert mx.get_active_memory() - before < 1.1 * sum(w.nbytes for w in weights_of(model).values())


def test_the_result_does_not_depend_on_the_threads_or_on_other_callers():
    x, w = random_pair(np.random.default_rng(0), 4, 256, 3000)

    def product(_):
        return np.array(mx.array(x) @ mx.array(w).T)

    with sharing_cores(2):  # which leaves one thread for a product
        alone = product(0)
    with ThreadPoolExecutor(3) as callers:
        assert all(np.array_equal(found, alone) for found in callers.map(product, range(200)))


@pytest.mark.parametrize("seed", range(40))
def test_a_lanes_products_match_numpy_however_their_matrices_lie(seed):
    """The sizes lie around those of a tile, a band of rows and a block of panels."""
    rng = np.random.default_rng(seed)
    m, n, k = rng.choice([2, 5, 6, 7, 15, 16, 17, 47, 48, 55, 255, 256, 259, 530], 3, replace=False)
    a, b, c = (rng.normal(size=shape).astype(np.float32) for shape in [(m, k), (k, n), (m, n)])
    left = mx.array(a.T.copy()).T if seed % 2 else mx.array(a)
    right = mx.array(b.T.copy()).T if seed // 2 % 2 else mx.array(b)
    expected = np.einsum("ik,kj->ij", a, b, dtype=np.float64)
    with sharing_cores(2):
        np.testing.assert_allclose(left @ right, expected, atol=3e-4)
        added = mx.addmm(mx.array(c), left, right, alpha=0.5, beta=-3)
        np.testing.assert_allclose(added, 0.5 * expected - 3 * c, atol=3e-4)
