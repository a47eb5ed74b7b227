"""An edit to model/ runs with no flag and is reported, but a new comment or layout is no edit."""

import ast
import importlib
import json
import math
import os
import shutil
import sys
from pathlib import Path

import mlx.core as mx
import pytest
import tiny
from small_runs import ended, write_text

import mlxgpt
from mlxgpt.backend import edits, forms, one_token
from mlxgpt.backend.forms import FORMS
from mlxgpt.model import attention
from mlxgpt.training import muon  # noqa: F401  It declares an equation.

PACKAGE = Path(mlxgpt.__file__).parent
DOUBLED_LOSS = (
    "loss",
    "mx.logsumexp(logits, axis=-1) - chosen",
    "2 * (mx.logsumexp(logits, -1) - chosen)",
)
OWN_POSITION_ONLY = "attention", "positions[:, None] >= mx", "positions[:, None] == mx"


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Edits a copy of the package, which `edits` and any new process then take for the real one."""
    shutil.copytree(PACKAGE, tmp_path / "mlxgpt")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(PACKAGE.parent)]))
    monkeypatch.setattr(edits, "PACKAGE", tmp_path / "mlxgpt")
    monkeypatch.setattr(edits, "watched_files", edits.watched_files.__wrapped__)
    monkeypatch.setattr(edits, "_sources", {})

    def replace(module, old, new, folder="model"):
        path = tmp_path / "mlxgpt" / folder / f"{module}.py"
        assert old in path.read_text("utf-8")
        path.write_text(path.read_text("utf-8").replace(old, new, 1), "utf-8")
        edits._sources.clear()

    return replace


def edited_equations():
    return {name for name, f in FORMS["written"].items() if edits.is_edited(f.__module__, name)}


def test_the_digests_are_those_of_this_code():
    assert edits.edited_code() == {}, (
        "If this change is to be released, make it in the faster forms and reference.py too, "
        "and then run: python -m mlxgpt.backend.edits"
    )
    assert not forms.EDITED and FORMS["fused"]["attend"] is not FORMS["written"]["attend"]


def test_renewing_the_digests_makes_an_edit_the_release(edit):
    edit(*DOUBLED_LOSS)
    assert ended(program=("-m", "mlxgpt.backend.edits")).status == 0
    renewed = json.loads(Path("mlxgpt/backend/released.json").read_text())
    assert renewed == edits.released() | edits.edited_code() != edits.released()


@pytest.mark.slow
def test_an_edited_loss_is_what_the_command_trains_with(edit, tmp_path):
    edit(*DOUBLED_LOSS)
    result = ended("train", write_text(tmp_path), *tiny.FLAGS, "--steps=1", "--json")
    assert json.loads(result.out)["initial_loss"] == pytest.approx(2 * math.log(280), abs=0.05)


def test_an_edited_mask_holds_in_the_forms_of_every_device(edit):
    edit(*OWN_POSITION_ONLY)
    script = """
import mlxgpt
import mlx.core as mx
from mlxgpt.backend.forms import FORMS, use_form
from mlxgpt.model.attention import attend
x = mx.random.normal((1, 2, 12, 8))
for form in FORMS.values():
    with use_form(form):
        print(mx.allclose(attend(x, x, x, None, lambda name, probs: probs), x).item())
"""
    assert ended(program=("-c", script)).out.split() == ["True"] * 5


@pytest.mark.parametrize(
    ("change", "parts", "equations"),
    [
        (DOUBLED_LOSS, "cross_entropy", "cross_entropy"),
        (OWN_POSITION_ONLY, "causal_mask", "attend"),
        (("layers", "0.044715", "0.05"), "gelu", "gelu"),
        (("layers", "import math", "import cmath as math"), "Embedding Linear gelu", "gelu"),
        (("layers", "0.05, 0.2", "0.05, 0.3"), "NEAR_ZERO SMALL", ""),
        (("attention", "def causal_mask", "def other"), "causal_mask other", "attend"),
        (("layers", "class M", "from mine import gelu\nclass M"), "ACTIVATIONS gelu", "gelu"),
        (("muon", "ROUNDS = 5", "ROUNDS = 3", "training"), "ROUNDS", "orthogonalise"),
        (("loss", "@faster", "mx.logsumexp = mx.max\n@faster"), "<module>", "cross_entropy"),
        (("step", "MAX_GRAD_NORM = 1.0", "MAX_GRAD_NORM = 2.0", "training"), "MAX_GRAD_NORM", ""),
    ],
)
def test_an_edit_is_named_and_only_the_equations_that_use_it_lose_their_forms(
    edit, change, parts, equations
):
    edit(*change)
    assert [name.partition(":")[2] for name in edits.edited_code()] == parts.split()
    assert edited_equations() == set(equations.split())


def test_a_constant_is_followed_into_another_file(edit, monkeypatch):
    edit("loss", "@faster", "from mlxgpt.model.layers import SMALL\n@faster")
    edit("loss", "- chosen", "- SMALL * chosen")
    monkeypatch.setattr(edits, "released", edits.digests().copy)
    assert edited_equations() == set()
    edit("layers", "0.05, 0.2", "0.05, 0.3")
    assert edited_equations() == {"cross_entropy"}


def test_equations_use_nothing_of_ours_that_has_no_digest():
    for name, written in FORMS["written"].items():
        file = (part := edits.part_name(written.__module__, name)).partition(":")[0]
        used = edits.parts_in(file, edits.source_of(file))[part].uses()
        files = {each.partition(":")[0] for each in used if ":" in each}
        assert files <= {*edits.watched_files(), "backend.py", "backend/forms.py"}


def test_two_edits_have_two_digests(edit):
    edit("layers", "0.044715", "0.05")
    first = edits.edited_code()
    edit("layers", "x + 0.05 *", "x + 0.06 *")
    assert first.keys() == edits.edited_code().keys() and first != edits.edited_code()


def test_comments_docstrings_annotations_and_formatting_are_no_edit(edit):
    edit("attention", "softmax(q k^T", "猫 softmax(q k^T")
    edit("rotary", "import math", "import os, math")
    edit("loss", "(logits: mx.array,", "(logits,")
    edit("tap", "    return activation", '    """Nothing."""\n    return activation')
    for path in map(Path("mlxgpt").joinpath, edits.watched_files()):
        path.write_bytes(ast.unparse(ast.parse(path.read_bytes())).encode().replace(b"\n", b"\r\n"))
    Path("mlxgpt/model/loss copy.py").write_text("def cross_entropy(): 0")
    assert edits.edited_code() == {} and edited_equations() == set()


def test_a_digest_is_the_same_in_every_python():
    source = b"""
class A(B, c=1):
    def f(self, x, /, *y, z=u"\\u732b", **w):
        return f"{x!r:>{z}} a" f"{x:{z}.{y}f}{z=}" "b", lambda: y[1:, ..., -1e30], {**w}
"""
    assert edits.parts_in("a.py", source)["a.py:A"].digest == "d1d4ca5a72b7"


def test_a_file_that_is_edited_after_its_import_counts_from_when_it_is_reloaded(edit, monkeypatch):
    assert edits.edited_code() == {}
    path = Path("mlxgpt/model/loss.py")
    path.write_text(path.read_text("utf-8").replace(*DOUBLED_LOSS[1:]), "utf-8")
    assert edits.edited_code() == {}
    spec = importlib.util.spec_from_file_location("mlxgpt.model.loss", path)
    monkeypatch.setattr(sys.modules[spec.name], "__spec__", spec)
    assert [*edits.edited_code()] == ["model/loss.py:cross_entropy"]


def test_a_gpu_runs_an_edited_equation_in_a_precision_that_cannot_overflow(monkeypatch):
    monkeypatch.setattr(forms, "on_gpu", lambda: True)
    assert forms.held_as(mx.float16) == mx.float16
    monkeypatch.setattr(forms, "EDITED", {"attend"})
    assert (forms.held_as(mx.float16), forms.held_as(mx.bfloat16)) == (mx.float32, mx.bfloat16)


def test_the_samplers_shortcuts_are_right_for_an_edit_that_adds_positions():
    x = mx.arange(24).reshape(1, 4, 6)
    heads = attention.split_heads(x, 2)
    assert one_token.split_heads(x, 2).tolist() == heads.tolist()
    assert one_token.join_heads(heads).tolist() == x.tolist()
