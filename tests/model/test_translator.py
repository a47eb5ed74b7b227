"""The 2017 Transformer against the NumPy reference."""

import itertools

import mlx.core as mx
import needs
import numpy as np
import pytest
import tiny
from mlx.nn.utils import value_and_grad
from mlx.utils import tree_flatten, tree_map

from mlxgpt import reference
from mlxgpt.backend.forms import FORMS, use_form
from mlxgpt.config import ModelConfig
from mlxgpt.model.build import new_model, weights_of
from mlxgpt.model.tap import no_tap
from mlxgpt.model.translator import translation_loss
from mlxgpt.presets import PRESETS
from mlxgpt.sizes import count_parameters, parameters_by_part
from mlxgpt.tokens.translations import EncodedPair, pair_batch
from mlxgpt.training.dropout import dropout

CONFIG = tiny.config("transformer")
PAIRS = [
    EncodedPair([4, 9, 30, 2, 7, 7, 15], [1, 8, 0, 22, 2]),
    EncodedPair([11, 0], [1, 5, 6, 19, 3, 28, 13, 13, 10, 2]),
    EncodedPair([21], [1, 17, 2]),
]


@pytest.fixture(params=["written", "fused", "cpu"])
def form(request):
    with use_form(FORMS[request.param]):
        yield


def batch_of(pairs, context=CONFIG.context):
    return tree_map(mx.array, pair_batch(pairs, context))


def logits_of(model, batch):
    return np.array(model(batch["source"], batch["present"], batch["inputs"]))


def expected_logits(weights, config, source, inputs):
    return reference.translator_activations(weights, config, source, inputs)["logits"]


def gradients_of(model, batch, tap=no_tap):
    (total, count), sums = value_and_grad(model, translation_loss)(model, batch, tap)
    return float(total), float(count), dict(tree_flatten(sums))


@pytest.mark.parametrize("chunks", [[11], [3, 1, 7], [1] * 11])
def test_a_padded_batch_matches_numpy_however_the_target_is_fed(chunks, form):
    (model, weights), batch = tiny.random_model(CONFIG), batch_of(PAIRS)
    sources, cache = model.encode(batch["source"], batch["present"]), model.new_cache(len(PAIRS))

    pieces = mx.split(batch["inputs"], np.cumsum(chunks)[:-1].tolist(), axis=1)
    logits = np.concatenate(
        [model.decode(p, sources, cache.advance(p.shape[1])) for p in pieces], axis=1
    )

    for row, (source, target) in zip(logits, PAIRS, strict=True):
        expected = expected_logits(weights, CONFIG, source, target[:-1])
        np.testing.assert_allclose(row[: len(expected)], expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_logits_and_the_parameter_count_hold_at_random_sizes(seed):
    rng = np.random.default_rng(seed)
    vocabulary, head_width, heads, hidden, *lengths = rng.integers(2, 8, size=6).tolist()
    sizes = (vocabulary, 9, head_width * heads, 1 + seed % 3, heads, hidden)  # odd widths too
    config = ModelConfig("transformer", *sizes)
    model, weights = tiny.random_model(config, seed)
    source, target = (rng.integers(vocabulary, size=length).tolist() for length in lengths)

    logits = logits_of(model, batch_of([EncodedPair(source, target)], 9))[0, : len(target) - 1]

    expected = expected_logits(weights, config, source, target[:-1])
    np.testing.assert_allclose(logits, expected, atol=2e-4)
    assert count_parameters(config) == sum(weight.size for weight in weights.values())


def test_the_smoothed_loss_and_every_gradient_match_finite_differences(form):
    (model, weights), rng = tiny.random_model(CONFIG), np.random.default_rng(1)

    def loss(**changed):
        return sum(reference.translation_loss(weights | changed, CONFIG, *p) for p in PAIRS[:2])

    total, count, gradients = gradients_of(model, batch_of(PAIRS[:2]))

    assert (total, count) == (pytest.approx(loss(), rel=1e-5), 4 + 9)
    assert gradients.keys() == weights.keys()
    for name, weight in weights.items():
        way = rng.normal(0, 1e-6, weight.shape)
        slope = (loss(**{name: weight + way}) - loss(**{name: weight - way})) / 2
        assert np.vdot(gradients[name], way) == pytest.approx(slope, rel=1e-3, abs=1e-10), name


def test_neither_the_amount_of_padding_nor_what_it_holds_changes_anything(form):
    model, _ = tiny.random_model(CONFIG)
    short, long = batch_of(PAIRS, context=9), batch_of(PAIRS, context=12)
    long["source"] = mx.where(long["present"], long["source"], 29)
    for name in ("inputs", "targets"):
        long[name] = mx.where(long["weights"], long[name], 23)

    (*sums, gradients), (*other_sums, others) = (gradients_of(model, b) for b in (short, long))

    assert (short["source"].shape, long["source"].shape) == ((3, 9), (3, 12))
    assert sums == pytest.approx(other_sums, rel=1e-6)
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient, others[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("position", [1, 4, 8])
def test_the_decoder_cannot_see_ahead(position, form):
    (model, _), batch = tiny.random_model(CONFIG), batch_of(PAIRS[1:2])
    changed = batch | {"inputs": mx.where(mx.arange(11) < position, batch["inputs"], 27)}

    moved = np.abs(logits_of(model, batch) - logits_of(model, changed))[0].max(axis=-1)

    assert moved[:position].max() == 0 and moved[position:].min() > 1e-3


def test_the_encoder_does_see_ahead():
    model, _ = tiny.random_model(CONFIG)
    source = mx.array([[4, 9, 30], [4, 9, 12]])

    first_keys = np.array(model.encode(source, source >= 0)[0].keys[:, :, 0])

    assert np.abs(first_keys[0] - first_keys[1]).max() > 1e-2


def test_recomputing_gives_the_same_gradients_with_dropout_on():
    (model, _), batch = tiny.random_model(CONFIG), batch_of(PAIRS)
    tap = dropout(0.2, mx.array([5, 6, 7], mx.uint32))
    undropped, (total, _, gradients) = (
        gradients_of(model, batch)[0],
        gradients_of(model, batch, tap),
    )

    model.recompute = True

    assert abs(total - undropped) > 0.1
    for name, gradient in gradients_of(model, batch, tap)[2].items():
        np.testing.assert_allclose(gradient, gradients[name], atol=1e-5, err_msg=name)


def test_bfloat16_reaches_every_activation_and_stays_near_float32():
    (model, _), batch, types = tiny.random_model(CONFIG), batch_of(PAIRS), set()
    exact = gradients_of(model, batch)[0]

    model.precision = mx.bfloat16
    rough = translation_loss(model, batch, lambda name, x: types.add(x.dtype) or x)[0]

    assert types == {mx.bfloat16} and float(rough) == pytest.approx(exact, rel=0.02)


def test_the_base_preset_has_the_papers_shape():
    config = PRESETS["transformer-base"].model
    model = new_model(config)
    blocks = len(model.encoder), len(model.decoder)

    assert (blocks, config.width, config.heads, config.mlp_width) == ((6, 6), 512, 8, 2048)
    assert parameters_by_part(config) == {
        "token embedding": 37_000 * 512,
        "attention": 18 * 4 * 512 * 513,
        "MLP": 12 * (2048 * 513 + 512 * 2049),
        "block norms": 30 * 2 * 512,
    }
    assert sum(weight.size for weight in weights_of(model).values()) == 63_082_496


@pytest.mark.oracle
@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_the_reference_agrees_with_pytorchs_transformer():
    torch = needs.module("torch")
    (_, weights), (source, target) = tiny.random_model(CONFIG), PAIRS[0]
    theirs = torch.nn.Transformer(24, 3, 2, 2, 20, 0.0, batch_first=True, dtype=torch.float64)
    theirs.encoder.norm = theirs.decoder.norm = None  # The paper has no final norms.
    state = {}
    for stack, layer, kind in itertools.product(("encoder", "decoder"), "01", ("weight", "bias")):
        names = {"self_attn.in_proj_": "attention.qkv", "self_attn.out_proj.": "attention.output"}
        names |= {"linear1.": "mlp.up", "linear2.": "mlp.down", "norm1.": "attention_norm"}
        names |= {"norm2.": "mlp_norm"}
        if stack == "decoder":
            names |= {"norm2.": "cross_norm", "norm3.": "mlp_norm"}
            names |= {"multihead_attn.in_proj_": "cross.q cross.kv"}
            names |= {"multihead_attn.out_proj.": "cross.output"}
        for name, ours in names.items():
            parts = [weights[f"{stack}.{layer}.{part}.{kind}"] for part in ours.split()]
            state[f"{stack}.layers.{layer}.{name}{kind}"] = torch.tensor(np.concatenate(parts))
    theirs.load_state_dict(state)
    table = torch.tensor(weights["tokens.weight"])
    angles = torch.arange(11)[:, None] / 10_000 ** (torch.arange(0, 24, 2).double() / 24)
    waves = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    embedded = [table[ids] * 24**0.5 + waves[: len(ids)] for ids in (source, target[:-1])]
    logits = theirs(*embedded, tgt_mask=torch.ones(4, 4).triu(1).bool()) @ table.T
    loss = torch.nn.CrossEntropyLoss(reduction="sum", label_smoothing=0.1)

    expected = expected_logits(weights, CONFIG, source, target[:-1])
    np.testing.assert_allclose(logits.detach(), expected, atol=1e-9)
    assert loss(logits, torch.tensor(target[1:])).item() == pytest.approx(
        reference.translation_loss(weights, CONFIG, source, target)
    )
