"""`serve` quantises a model that is loaded already."""

import exported
import needs
import numpy as np
import pytest

import mlxgpt

IDS = [3, 41, 7]


def test_bits_apply_to_a_loaded_model_as_to_its_name(tmp_path, monkeypatch):
    needs.module("starlette"), needs.module("uvicorn")
    served = []
    monkeypatch.setattr("mlxgpt.server.app.run_server", lambda model, *_: served.append(model))
    folder = mlxgpt.export(exported.model("modern", width=32, heads=2), tmp_path / "model")
    model = mlxgpt.load(folder)
    for given in (model, folder):
        mlxgpt.serve(given, port=0, bits=4)
    assert [each.config.bits for each in (*served, model)] == [4, 4, None]
    np.testing.assert_array_equal(served[0].logits(IDS), served[1].logits(IDS))
    for bits, cause in ((8, "4 bits already"), (5, "Give 8 or 4")):
        with pytest.raises(mlxgpt.MlxgptError, match=cause):
            mlxgpt.serve(served[0], port=0, bits=bits)
