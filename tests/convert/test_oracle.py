"""Exports and imports against the real transformers, mlx-lm and llama.cpp."""

import dataclasses
import re
import shlex

import exported
import mlx.core as mx
import needs
import numpy as np
import pytest
import tiny
from click.testing import CliRunner
from peers import (
    llama_greedy,
    llama_ids,
    llama_logits,
    mlx_lm_logits,
    our_greedy,
    their_greedy,
    their_logits,
)

import mlxgpt
from mlxgpt.api.export import export
from mlxgpt.cli import main
from mlxgpt.convert.hf_architectures import ARCHITECTURES
from mlxgpt.convert.hf_config import accepted_settings
from mlxgpt.convert.programs import obstacles
from mlxgpt.families import GPT_FAMILIES
from mlxgpt.loading import load_config, load_tokenizer
from tokenizer import END_OF_TEXT, Tokenizer

pytestmark = pytest.mark.oracle

PROMPT = "the king sees"


@pytest.mark.parametrize("family", GPT_FAMILIES)
def test_transformers_gives_the_same_ids_logits_and_text(family, tmp_path):
    transformers, ours = needs.module("transformers"), exported.model(family)
    folder = export(ours, tmp_path / "out")
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert (len(tokenizer), tokenizer.eos_token_id) == (300, ours.tokenizer.end_of_text)
    for text in exported.TEXTS:
        ids = ours.tokenizer.encode(text)
        assert tokenizer(text).input_ids == ids
        assert tokenizer.decode(ids) == text
        np.testing.assert_allclose(their_logits(theirs, ids), ours.logits(ids), atol=1e-4)
    writer = transformers.pipeline("text-generation", model=str(folder))
    [made] = writer(PROMPT, max_new_tokens=12, do_sample=False, return_tensors=True)
    ids = ours.tokenizer.encode(PROMPT)
    assert made["generated_token_ids"] == ids + our_greedy(ours, ids, 12)

    theirs.save_pretrained(tmp_path / "again", max_shard_size="20kB")
    tokenizer.save_pretrained(tmp_path / "again")
    again = mlxgpt.load(tmp_path / "again")
    # For a Qwen2, transformers puts that family's own split in place of any other.
    assert again.config == ours.config and (again.tokenizer == ours.tokenizer or family == "qwen2")
    np.testing.assert_array_equal(again.logits(ids), ours.logits(ids))


@pytest.mark.parametrize(
    ("family", "name", "settings"),
    [
        ("gpt1", "OpenAIGPT", dict(n_positions=80, n_embd=24, n_layer=2, n_head=3)),
        ("gpt2", "GPT2", dict(n_positions=80, n_embd=24, n_layer=2, n_head=3, n_inner=20)),
    ],
)
def test_a_family_is_the_class_of_transformers_as_it_comes(family, name, settings, tmp_path):
    """Every setting but the sizes is transformers' own default, and so are the weights' names."""
    transformers, torch = needs.module("transformers"), needs.module("torch")
    config = getattr(transformers, f"{name}Config")(vocab_size=300, **settings)
    theirs = getattr(transformers, f"{name}LMHeadModel")(config)
    torch.manual_seed(0)
    for weight in theirs.parameters():
        weight.data.normal_(0, 0.5)
    folder = export(exported.model(family), tmp_path / "out")  # for its tokenizer alone
    theirs.save_pretrained(folder)
    assert "mlxgpt" not in (folder / "config.json").read_text()

    ours, ids = mlxgpt.load(folder), list(range(0, 300, 7))
    assert ours.config.family == family
    np.testing.assert_allclose(ours.logits(ids), their_logits(theirs, ids), atol=1e-4)


@pytest.mark.parametrize("family", ["gpt1", "gpt2", "modern", "llama", "qwen2"])
def test_every_setting_that_transformers_has_is_read_or_cannot_change_the_logits(family):
    transformers, architecture = needs.module("transformers"), ARCHITECTURES[family]
    theirs = transformers.AutoConfig.for_model(architecture.model_type)
    names = {field.name for field in dataclasses.fields(theirs)} | theirs.attribute_map.keys()
    names -= {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    names -= {"vocab_size", "rope_parameters", *architecture.sizes.values()}
    names -= {theirs for theirs, _ in architecture.options.values()}
    names -= accepted_settings(exported.model(family).config).keys()
    harmless = (
        ".*drop(out)?|initializer_range|pretraining_tp"  # in training only
        "|summary_.*|.*_token_id|use_cache"  # other heads, and generating
        "|reorder_and_upcast_attn"  # float32, which we compute in anyway
        "|sliding_window|max_window_layers"  # off without use_sliding_window
    )
    assert names
    assert [name for name in names if not re.fullmatch(harmless, name)] == []


@pytest.mark.parametrize("mlp_width", [96, 20])
@pytest.mark.parametrize("family", ["mini", "gpt2", "modern"])
def test_mlx_lm_loads_just_what_is_promised(family, mlp_width, tmp_path):
    mlx_lm, ours = needs.module("mlx_lm"), exported.model(family, mlp_width=mlp_width)
    folder = str(export(ours, tmp_path / "out"))
    if obstacles(ours.config, ours.tokenizer, "hf", 32)["mlx-lm"]:
        with pytest.raises(ValueError, match=r"lm_head|shape"):
            mlx_lm.load(folder)
        return
    theirs, tokenizer = mlx_lm.load(folder)
    for text in exported.TEXTS:
        ids = ours.tokenizer.encode(text)
        assert tokenizer.encode(text) == ids
        np.testing.assert_allclose(theirs(mx.array([ids]))[0], ours.logits(ids), atol=1e-4)
    made = [step.token for step in mlx_lm.stream_generate(theirs, tokenizer, PROMPT, max_tokens=12)]
    assert made == our_greedy(ours, ours.tokenizer.encode(PROMPT), 12)


@pytest.mark.parametrize("ending", ["\n", ' "→" \\ {{ 🙂\t'])
def test_a_chat_template_ends_the_prompt_as_fine_tuning_did(ending, tmp_path):
    ours = exported.model("modern", {"prompt_end": ending})
    folder = export(ours, tmp_path / "out")
    tokenizer = needs.module("transformers").AutoTokenizer.from_pretrained(folder)
    framed = tokenizer.apply_chat_template([{"role": "user", "content": PROMPT}])
    assert framed.input_ids == ours.prompt_ids(PROMPT)


def test_a_merge_that_looks_like_a_header_is_kept(tmp_path):
    vocabulary = Tokenizer.train("#version 330\n" * 2, 267)
    folder = export(exported.model("mini", vocabulary=vocabulary), tmp_path / "out")
    theirs = needs.older_tokenizers().Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert theirs.encode("#version 330").ids == vocabulary.encode("#version 330") == [266]


@pytest.mark.parametrize(
    ("family", "specials"),
    [("modern", [END_OF_TEXT]), ("modern", []), ("gpt2", [END_OF_TEXT]), ("mini", [END_OF_TEXT])],
)
def test_llama_cpp_gives_the_same_ids_logits_and_text(family, specials, tmp_path):
    needs.module("gguf")
    vocabulary = Tokenizer(exported.tokenizer("gpt2").merges, "gpt2", specials)
    ours = exported.model(family, vocabulary=vocabulary, mlp_width=20)
    path = export(ours, tmp_path / "out.gguf")
    text = "".join(exported.TEXTS) + "\x00\x0b It's\xa0\u2028 2024! \n\n\n"
    assert llama_ids(path, text) == vocabulary.encode(text)

    expected = ours.logits(vocabulary.encode(exported.TEXTS[0]))[-1]
    theirs = llama_logits(path, exported.TEXTS[0])
    # llama.cpp looks GELU up in a table of float16.
    np.testing.assert_allclose(theirs, expected, atol=1e-4 if family == "modern" else 0.01)

    ids = vocabulary.encode(PROMPT)
    made = llama_greedy(tmp_path, "llama-completion", "-m", path, "-p", PROMPT, "-n", 13)
    assert made == ids + our_greedy(ours, ids, 12)


@pytest.mark.parametrize("details", [{}, {"prompt_end": "\n"}, {"prompt_end": ' "→" \\ {{ 🙂\t'}])
def test_the_suggested_command_runs_and_ends_a_prompt_as_fine_tuning_did(details, tmp_path):
    needs.module("gguf")
    ours = exported.model("modern", details, context=48)
    paths = [f"--model={export(ours, tmp_path / 'hf')}", f"--out={tmp_path}/it's my $猫.gguf"]
    advice = CliRunner().invoke(main, ["export", *paths]).stderr
    command = shlex.split(advice.removeprefix("Next: ").replace(" TEXT", f" '{PROMPT}'"))
    ids = ours.prompt_ids(PROMPT)
    assert llama_greedy(tmp_path, *command) == ids + our_greedy(ours, ids, 23)


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_a_published_model_agrees_with_transformers(name):
    needs.hub()
    transformers, ours = needs.module("transformers"), mlxgpt.load(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name)
    assert (load_config(name), load_tokenizer(name)) == (ours.config, ours.tokenizer)
    text = "Alan Turing theorized that computers, 計算機 🙂, would one day become"
    ids = transformers.AutoTokenizer.from_pretrained(name)(text).input_ids
    assert (ours.tokenizer.encode(text), ours.start) == (ids, 50256)
    np.testing.assert_allclose(ours.logits(ids), their_logits(theirs, ids), atol=1e-3, rtol=0)
    assert our_greedy(ours, ids, 16) == their_greedy(theirs, ids, 16)


def test_all_three_programs_run_what_auto_trains(tmp_path):
    transformers, _ = needs.module("transformers"), needs.module("gguf")
    text = "".join(exported.TEXTS) + "\x00\x0b IT'S\xa0(so):\n\n  2024!\r\n \n"
    (tmp_path / "text.txt").write_text(tiny.text() + text * 30)
    options = dict(width=128, context=512, short_context=16, vocab_size=350, batch_size=2, steps=3)
    run = mlxgpt.train(tmp_path / "text.txt", preset="auto", out=tmp_path / "run", **options).run
    ours, prompt = mlxgpt.load(run), tiny.text(9)
    assert (ours.tokenizer.split, ours.config.rope_base) == ("qwen2", 100_000)
    folder, file = export(ours, tmp_path / "out"), export(ours, tmp_path / "out.gguf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer(text).input_ids == llama_ids(file, text) == ours.tokenizer.encode(text)
    assert mlxgpt.load(folder).tokenizer == ours.tokenizer
    expected = ours.logits(ids := ours.tokenizer.encode(prompt))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder)
    np.testing.assert_allclose(their_logits(theirs, ids), expected, atol=2e-4)
    np.testing.assert_allclose(mlx_lm_logits(str(folder), ids), expected, atol=2e-4)
    np.testing.assert_allclose(llama_logits(file, prompt), expected[-1], atol=1e-3)


def test_a_published_model_goes_on_to_llama_cpp(tmp_path, data_file):
    needs.hub()
    needs.module("gguf")
    ours = mlxgpt.load("distilbert/distilgpt2")
    path, prompt = export(ours, tmp_path / "out.gguf"), "The capital of France is"
    books = [data_file(n).read_text("utf-8")[:20_000] for n in ("tinyshakespeare.txt", "neko.txt")]
    text = "".join(books + exported.TEXTS)
    assert llama_ids(path, text) == ours.tokenizer.encode(text)
    ids = ours.tokenizer.encode(prompt)
    made = llama_greedy(tmp_path, "llama-completion", "-m", path, "-p", prompt, "-n", 17)
    assert made == ids + our_greedy(ours, ids, 16)
    path.unlink()  # pytest keeps old temporary folders, and this one is 330 MB.
