"""Gemma 3, LFM2, Qwen3.5 and SmolLM3 against transformers, mlx-lm, PEFT and llama.cpp."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import chatting
import exported
import needs
import numpy as np
import published
import pytest
import tiny
from peers import (
    in_transformers,
    llama_greedy,
    llama_ids,
    llama_logits,
    mlx_lm_logits,
    our_greedy,
    their_greedy,
    their_logits,
)
from small_runs import command, refusal, report

import mlxgpt
from mlxgpt.convert.hf_config import read_config
from mlxgpt.model.build import weights_of
from mlxgpt.sizes import count_parameters, weight_bytes

pytestmark = [pytest.mark.oracle, pytest.mark.slow]

TEXT = "".join(published.TEXTS)
IDS = list(range(3, 290, 2))  # more than two chunks of a DeltaNet


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(tiny.text(60))


@pytest.fixture(scope="module", params=published.MIXED)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    theirs, tokenizer = published.save(request.param, folder)
    return SimpleNamespace(name=request.param, folder=folder, theirs=theirs, tokenizer=tokenizer)


def test_ids_logits_and_greedy_text_are_those_of_transformers(saved):
    ours = mlxgpt.load(saved.folder)
    assert count_parameters(ours.config) == saved.theirs.num_parameters()
    assert ours.prompt_ids(TEXT) == saved.tokenizer(TEXT).input_ids
    assert ours.tokenizer.decode(ours.tokenizer.encode(TEXT)) == TEXT
    # Qwen3.5 in transformers is itself 1.9e-4 from the float64 reference here.
    near = dict(atol=2e-4 if saved.name == "qwen3_5" else 1e-4, rtol=0)
    np.testing.assert_allclose(ours.logits(IDS), their_logits(saved.theirs, IDS), **near)
    assert our_greedy(ours, IDS[:20], 12) == their_greedy(saved.theirs, IDS[:20], 12)[:12]


def test_an_export_is_the_same_model_everywhere(saved):
    ours, expected = mlxgpt.load(saved.folder), their_logits(saved.theirs, IDS)
    folder = mlxgpt.export(ours, "out")
    again = mlxgpt.load(folder)
    assert again.config == ours.config
    assert again.details == replace(ours.details, start=ours.start)
    theirs = their_logits(in_transformers(folder), IDS)
    for logits in (again.logits(IDS), theirs, mlx_lm_logits(folder, IDS)):
        np.testing.assert_allclose(logits, expected, atol=2e-4)
    small = mlxgpt.export(ours, "small", bits=4)
    np.testing.assert_allclose(mlx_lm_logits(small, IDS), mlxgpt.load(small).logits(IDS), atol=5e-4)


def test_llama_cpp_gives_the_same_ids_logits_and_greedy_text(saved, tmp_path):
    needs.module("gguf")
    ours, prompt = mlxgpt.load(saved.folder), published.TEXTS[0]
    path, ids = mlxgpt.export(ours, tmp_path / "out.gguf"), ours.prompt_ids(prompt)
    assert llama_ids(path, TEXT + "e\u0301x") == ours.prompt_ids(TEXT + "e\u0301x")
    # llama.cpp looks GELU up in a table of float16.
    tolerance = 0.02 if saved.name == "gemma3" else 2e-4
    np.testing.assert_allclose(llama_logits(path, prompt), ours.logits(ids)[-1], atol=tolerance)
    made = llama_greedy(tmp_path, "llama-completion", "-m", path, "-p", prompt, "-n", 9)
    assert made == ids + our_greedy(ours, ids, 8)
    small = llama_logits(mlxgpt.export(ours, tmp_path / "8.gguf", bits=8), prompt)
    assert np.corrcoef(small, ours.logits(ids)[-1])[0, 1] > 0.95


def unequal_bits(name, layer):
    if not hasattr(layer, "to_quantized"):
        return False
    other = {"v_proj": (6, 64), "k_proj": (3, 32), "down_proj": (8, 32), "w3": (5, 32)}
    bits, size = other.get(name.rpartition(".")[2], (4, 32))
    return {"bits": bits, "group_size": size}


@pytest.mark.parametrize("quantised", [False, True])
def test_what_mlx_lm_converts_opens_even_with_unequal_bits(saved, quantised):
    options = (
        dict(quantize=True, q_group_size=32, quant_predicate=unequal_bits) if quantised else {}
    )
    needs.module("mlx_lm").convert(str(mlxgpt.export(saved.folder, "hf")), "mlx", **options)
    ours, expected = mlxgpt.load("mlx"), mlx_lm_logits("mlx", IDS)
    np.testing.assert_allclose(ours.logits(IDS), expected, atol=5e-4)
    if quantised:
        first = ours.config.mixers.index("attention")
        assert ours.config.bits_of(f"blocks.{first}.attention.qkv") == 6
        held = sum(array.nbytes for array in weights_of(ours.network).values())
        assert 0.9 * held < weight_bytes(ours.config) < 1.1 * held
        whole = mlxgpt.load(mlxgpt.export(ours, "whole"))
        np.testing.assert_allclose(whole.logits(IDS), expected, atol=5e-4)
        tuned = mlxgpt.finetune("mlx", "text.txt", lora=2, steps=1, learning_rate=1e-9, context=16)
        np.testing.assert_allclose(mlxgpt.load(tuned.run).logits(IDS), expected, atol=1e-3)


def test_an_adapter_gives_the_same_logits_merged_and_in_peft(saved):
    peft = needs.module("peft")
    rates = dict(lora=3, steps=3, learning_rate=0.01, context=16, held_out=0)
    ours = mlxgpt.load(mlxgpt.finetune(saved.folder, "text.txt", **rates).run)
    expected = ours.logits(IDS)
    assert np.abs(expected - their_logits(saved.theirs, IDS)).max() > 0.1
    alone = peft.AutoPeftModelForCausalLM.from_pretrained(mlxgpt.export(ours, "alone", "peft"))
    for theirs in (in_transformers(mlxgpt.export(ours, "merged")), alone):
        np.testing.assert_allclose(their_logits(theirs, IDS), expected, atol=5e-4)


@pytest.mark.parametrize("saved", ["gemma3", "qwen3_5"], indirect=True)
def test_the_text_model_comes_out_of_a_checkpoint_with_a_vision_tower(saved):
    transformers, family = needs.module("transformers"), published.MIXED[saved.name][0]
    vision = dict(hidden_size=16, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    config = getattr(transformers, f"{family}Config")(
        text_config=saved.theirs.config.to_dict(), vision_config=vision, tie_word_embeddings=True
    )
    whole = published.randomised(getattr(transformers, f"{family}ForConditionalGeneration")(config))
    whole.save_pretrained("whole")
    saved.tokenizer.save_pretrained("whole")
    np.testing.assert_allclose(
        mlxgpt.load("whole").logits(IDS), their_logits(whole, IDS), atol=1e-4
    )


def test_every_view_works_or_says_why_not(saved):
    model, mixers = ["--model", saved.folder], read_config(saved.folder).mixers
    found = report("inspect", "attention", *model, "--prompt", TEXT[:40], "--head=3")
    torch, theirs = (
        needs.module("torch"),
        in_transformers(saved.folder, attn_implementation="eager"),
    )
    attentions = theirs(torch.tensor([found["ids"]]), output_attentions=True).attentions
    first = next(weights for weights in attentions if weights is not None)
    np.testing.assert_allclose(found["weights"], first[0, 2].detach(), atol=1e-4)
    if found["layer"] > 1:
        message = refusal("inspect", "attention", *model, "--prompt=a", "--layer=1")
        assert "no attention weights" in message and f"one of {found['layer']}" in message
    layers = report("inspect", "layers", *model, "--prompt=猫")["prompts"][0]["layers"]
    assert len(layers) == len(mixers) + 1 and layers[0]["distance"] < 1e-5
    assert command("explore", *model, "--save=page.html").exit_code == 0


def test_it_learns_labels_and_transformers_agrees(saved):
    lines = tiny.text(30).splitlines()
    Path("labels.tsv").write_text("".join(f"{x}\t{'cat' in x}\n" for x in lines))
    run = mlxgpt.finetune(saved.folder, "labels.tsv", steps=2, held_out=0).run
    exported_to = report("export", "--model", run, "--out=out")
    (ours,) = mlxgpt.classify(run, lines[0])
    assert mlxgpt.classify("out", lines[0])[0].probability == pytest.approx(ours.probability, 1e-4)
    assert ("transformers" in exported_to["programs"]) == (saved.name != "lfm2")
    if saved.name != "lfm2":
        (theirs,) = needs.module("transformers").pipeline("text-classification", "out")(lines[0])
        assert theirs["score"] == pytest.approx(ours.probability, abs=1e-4)


TEMPLATES = {
    "gemma3": ("gemma3", ["<start_of_turn>", "<end_of_turn>"]),
    "lfm2": ("lfm2", ["<|im_start|>", "<|im_end|>"]),
    "qwen3_5": ("qwen3_5_nothink", ["<|im_start|>", "<|im_end|>"]),
    "smollm3": ("smollm3", ["<|im_start|>", "<|im_end|>"]),
}


def test_it_chats_and_learns_in_its_published_template(saved):
    """TRL ships a copy of each."""
    name, specials = TEMPLATES[saved.name]
    folder = shutil.copytree(saved.folder, "chat")
    exported.edit(Path("chat/config.json"), {"max_position_embeddings": 2000})
    theirs = needs.module("transformers").PreTrainedTokenizerFast.from_pretrained(folder)
    theirs.add_special_tokens({"additional_special_tokens": specials})
    source = Path(needs.module("trl").__file__).parent / "chat_templates" / f"{name}.jinja"
    theirs.chat_template = source.read_text()
    theirs.save_pretrained(folder)
    ours = mlxgpt.load(folder)
    messages = [{"role": "system", "content": "Be brief."}, *chatting.turns("the king", "sees 猫")]
    asked = [*messages, {"role": "user", "content": "my cat"}]
    expected = theirs.apply_chat_template(asked, add_generation_prompt=True, return_dict=False)
    assert ours.template.encode(asked, reply_next=True) == expected
    assert ours.template.end_of_turn == theirs.convert_tokens_to_ids(specials[1])
    rows = chatting.write_rows("chats.jsonl", [{"messages": messages}])
    result = mlxgpt.finetune(folder, rows, lora=2, steps=1, batch_size=1, held_out=0)
    assert report("chat", "--model", result.run, "--prompt=her dog", "--max-tokens=3")


@pytest.mark.parametrize(
    ("saved", "change"),
    [
        ("gemma3", {"final_logit_softcapping": 30.0}),
        ("gemma3", {"use_bidirectional_attention": True}),
        ("gemma3", {"query_pre_attn_scalar": 168}),
        ("gemma3", {"layer_types": ["chunked_attention"] * 7}),
        ("lfm2", {"conv_bias": True}),
        ("qwen3_5", {"attn_output_gate": False}),
        ("qwen3_5", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}),
        ("smollm3", {"use_sliding_window": True}),
    ],
    indirect=["saved"],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name_without_the_weights(saved, change):
    Path("bare").mkdir()
    exported.edit(Path(shutil.copy(saved.folder / "config.json", "bare")), change)
    with pytest.raises(mlxgpt.MlxgptError, match="does not implement") as error:
        read_config(Path("bare"))
    assert next(iter(change)).removesuffix("_scaling") in str(error.value)


@pytest.mark.parametrize("saved", ["gemma3"], indirect=True)
def test_gemmas_token_for_images_may_lie_beyond_the_model(saved):
    folder, size = shutil.copytree(saved.folder, Path("bare")), len(saved.tokenizer)
    tokenizer = needs.module("transformers").PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image_soft_token>"]})
    tokenizer.save_pretrained(folder)
    exported.edit(folder / "config.json", {"vocab_size": size})
    assert mlxgpt.loading.load_tokenizer(folder).vocab_size == size


def test_the_published_settings_give_the_published_sizes():
    transformers, torch = needs.module("transformers"), needs.module("torch")
    for name, settings in published.SETTINGS.items():
        Path(name).mkdir()
        Path(name, "config.json").write_text(json.dumps(settings))
        theirs = transformers.AutoConfig.from_pretrained(name).get_text_config()
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(theirs)
        ours = read_config(Path(name))
        assert count_parameters(ours) == model.num_parameters(), name
        assert ours.context == theirs.max_position_embeddings
        ropes = theirs.rope_parameters.get("full_attention", theirs.rope_parameters)
        assert (ours.rope_base, ours.mixed.rope_factor) == (
            ropes["rope_theta"],
            ropes.get("factor", 1),
        )
