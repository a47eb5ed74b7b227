"""Heads, patching and hooks, against the NumPy reference and hooks in transformers."""

from itertools import pairwise

import needs
import numpy as np
import pytest
from looked_into import saved
from small_runs import command, refusal, report

import mlxgpt
from mlxgpt import reference
from mlxgpt.families import DECODERS
from mlxgpt.lens.heads import direct_effects
from mlxgpt.lens.interventions import Choice, Recording
from mlxgpt.model.start import starting_model

PROMPT, OTHER = "the king sees my cat on", "the king likes my cat on"
NAMES = ["Mary", "John", "Tom", "James", "Dan", "Sid", "Martin", "Amy", "Alice", "Bob", "Sarah"]
NAMES += ["Michael", "Emily", "David", "Anna", "Paul", "Laura", "Mark", "Lisa", "Peter"]
WORDS = dict(expect="day", rather_than="cat")


def difference(logits, found):
    return logits[-1, found["expected"]["id"]] - logits[-1, found["rather_than"]["id"]]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("why") / "model", "gpt2", layers=4)


@pytest.mark.parametrize("family", sorted({*DECODERS} - {"gpt1"}))
def test_direct_effects_sum_to_the_logit_difference(tmp_path, family):
    model = saved(tmp_path / "model", family)
    found = mlxgpt.inspect_heads(model.folder, PROMPT, **WORDS)
    parts = found["other_parts"]
    total = sum(head["direct"] for head in found["heads"]) + sum(parts.pop("mlps"))
    expected = difference(model.logits(found["ids"]), found)
    assert found["logit_difference"] == pytest.approx(expected, abs=1e-4)
    assert total + sum(parts.values()) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["gpt1", "gpt2", "modern"])
def test_switching_a_head_off_is_zeroing_its_columns_of_the_output_matrix(tmp_path, family):
    model = saved(tmp_path / "model", family)
    found = mlxgpt.inspect_heads(model.folder, PROMPT, **WORDS)
    assert len(found["heads"]) == 6 and (found["other_parts"] is None) == (family == "gpt1")
    for head in found["heads"]:
        name = f"blocks.{head['layer'] - 1}.attention.output.weight"
        weights = model.weights | {
            name: model.weights[name] * (np.arange(24) // 8 != head["head"] - 1)
        }
        without = difference(reference.logits(weights, model.config, found["ids"]), found)
        assert found["logit_difference"] + head["ablated"] == pytest.approx(without, abs=1e-4)


def test_the_head_that_was_set_by_hand_is_found_to_be_the_induction_head(tmp_path):
    plain = saved(tmp_path / "model", "modern", width=128, heads=2, context=60)
    model = mlxgpt.LanguageModel(starting_model(plain.config, 0, True, None), plain.tokenizer)
    heads = mlxgpt.inspect_heads(model, PROMPT)["heads"]
    best, second, *_ = sorted(heads, key=lambda head: -head["induction"])
    assert (best["layer"], best["head"]) == (2, 1)
    assert best["induction"] > 0.5 and second["induction"] < 0.1


def test_patching_matches_a_hook_and_starts_and_ends_where_it_must(model):
    ours = mlxgpt.load(model.folder)
    found = mlxgpt.inspect_patch(ours, PROMPT, OTHER, **WORDS)
    assert found["restored"][0] == pytest.approx([0, 0, 1, 0, 0, 0], abs=1e-3)
    assert found["restored"][-1] == pytest.approx([0, 0, 0, 0, 0, 1], abs=1e-3)
    donor = model.activations(ours.prompt_ids(PROMPT))["blocks.1"]

    def take(stream):
        stream[3] = donor[3]

    expected = difference(ours.run_with_hooks(OTHER, {"blocks.1": take}), found)
    assert found["logit_differences"][2][3] == pytest.approx(expected, abs=1e-4)


def test_hooks_read_and_replace_any_activation(model):
    ours, seen = mlxgpt.load(model.folder), {}
    ids, names = ours.prompt_ids(PROMPT), ours.activation_names
    hooks = {name: lambda x, name=name: seen.setdefault(name, x) for name in names}
    np.testing.assert_allclose(ours.run_with_hooks(PROMPT, hooks), model.logits(ids), atol=1e-4)
    for name in ("embedded", "blocks.2.attention", "blocks.3"):
        np.testing.assert_allclose(seen[name], model.activations(ids)[name], atol=1e-4)
    results = seen["blocks.1.attention"] @ seen["blocks.1.values"]
    np.testing.assert_allclose(seen["blocks.1.heads"], results, atol=1e-5)
    assert seen["blocks.1.keys"].shape == (3, 6, 8) and seen["blocks.1.neurons"].shape == (6, 20)
    for name in names:
        changed = ours.run_with_hooks(PROMPT, {name: np.zeros_like})
        assert np.abs(changed - model.logits(ids)).max() > 0.01, name


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"blocks.1.head": print}, "blocks.1.heads"),
        ({"embedded": lambda x: x[0]}, r"shape \(6, 24\)"),
        ({"embedded": 3}, "the hook on embedded"),
    ],
)
def test_a_wrong_hook_is_refused(model, hooks, words):
    with pytest.raises(mlxgpt.MlxgptError, match=words):
        mlxgpt.load(model.folder).run_with_hooks(PROMPT, hooks)


def test_the_commands_name_the_words_and_the_heads(model):
    flags = ["--model", model.folder, "--prompt", PROMPT, "--expect=day", "--rather-than=cat"]
    best = report("inspect", "heads", *flags)["heads"][0]
    title, _, _, first, *_ = command("inspect", "heads", *flags).stdout.splitlines()
    assert title.startswith("“␣day” rather than “␣cat”")
    assert first.split()[:3] == [str(best["layer"]), str(best["head"]), f"{best['direct']:+.2f}"]
    assert "--prompt twice" in command("inspect", "patch", *flags).stderr
    assert "␣sees → ␣likes  100" in command("inspect", "patch", *flags, "--prompt", OTHER).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["heads", "--expect=day", "--rather-than=days"], "Both words begin with"),
        (["heads", "--expect="], "A word is empty"),
        (["patch", "--prompt", PROMPT], "are the same"),
        (["patch", "--prompt=the king"], "have 2 and 6 tokens"),
    ],
)
def test_what_has_no_answer_is_refused(model, arguments, words):
    assert words in refusal("inspect", *arguments, "--prompt", PROMPT, "--model", model.folder)


@pytest.mark.oracle
def test_gpt2_has_the_published_heads_and_the_effects_that_transformers_gives():
    """Wang et al. (2022) count from 0, and name heads 9.9, 9.6 and 10.0, and 10.7 and 11.10."""
    needs.hub()
    transformers, torch = needs.module("transformers"), needs.module("torch")
    ours, form = (
        mlxgpt.load("openai-community/gpt2"),
        "When {} and {} went to the store, {} gave a drink to",
    )
    total = 0
    for right, wrong in pairwise([*NAMES, NAMES[0]]):
        choice = Choice(*(ours.tokenizer.encode(f" {name}")[0] for name in (right, wrong)))
        for names in ((right, wrong), (wrong, right)):
            recording = Recording(ours.gpt, ours.prompt_ids(form.format(*names, wrong)))
            total += np.array([*direct_effects(recording, choice).heads.values()])
    ranked = [divmod(int(number), 12) for number in np.argsort(-total, axis=None)]
    assert {*ranked[:3]} == {(9, 9), (9, 6), (10, 0)} and {*ranked[-2:]} == {(10, 7), (11, 10)}

    theirs = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    first, second = (form.format("Mary", "John", name) for name in ("John", "Mary"))
    heads = mlxgpt.inspect_heads(ours, first, expect="Mary", rather_than="John")
    patch = mlxgpt.inspect_patch(ours, first, second, expect="Mary", rather_than="John")

    @torch.no_grad()
    def with_input_changed(prompt, layer, place, value):
        def hook(module, inputs):
            inputs[0][0][place] = value

        with layer.register_forward_pre_hook(hook):
            return difference(
                theirs(torch.tensor([ours.prompt_ids(prompt)])).logits[0], heads
            ).item()

    for head in heads["heads"][::13]:
        layer = theirs.transformer.h[head["layer"] - 1].attn.c_proj
        without = with_input_changed(
            first, layer, np.s_[:, 64 * head["head"] - 64 : 64 * head["head"]], 0
        )
        assert heads["logit_difference"] + head["ablated"] == pytest.approx(without, abs=1e-3)
    with torch.no_grad():
        donor = theirs(torch.tensor([heads["ids"]]), output_hidden_states=True).hidden_states
    for layer, position in [(0, 9), (5, 9), (8, 9), (8, 13), (7, 10), (11, 13)]:
        patched = with_input_changed(
            second, theirs.transformer.h[layer], position, donor[layer][0, position]
        )
        assert patch["logit_differences"][layer][position] == pytest.approx(patched, abs=1e-3)
