"""Llama, Qwen2 and Qwen3 against transformers, mlx-lm, PEFT and llama.cpp, in and out."""

import json
import shutil
import sys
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
from tokenizer import END_OF_TEXT

pytestmark = pytest.mark.oracle

TEXT = "".join(published.TEXTS)
IDS = list(range(3, 290, 5))
SMOL = "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(tiny.text(60))


@pytest.fixture(scope="module", params=published.MODELS)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    theirs, tokenizer = published.save(request.param, folder, max_shard_size="200kB")
    return SimpleNamespace(name=request.param, folder=folder, theirs=theirs, tokenizer=tokenizer)


def test_ids_logits_and_greedy_text_are_those_of_transformers(saved):
    ours = mlxgpt.load(saved.folder)
    assert ours.config.head_width != ours.config.width / ours.config.heads
    for text in published.TEXTS:
        ids = saved.tokenizer(text).input_ids
        assert ours.prompt_ids(text) == ids
        assert ours.tokenizer.decode(ours.tokenizer.encode(text)) == text
        np.testing.assert_allclose(ours.logits(ids), their_logits(saved.theirs, ids), atol=1e-4)
    assert our_greedy(ours, ids, 12) == their_greedy(saved.theirs, ids, 12)[:12]


def test_an_export_is_the_same_model_everywhere(saved):
    ours, expected = mlxgpt.load(saved.folder), their_logits(saved.theirs, IDS)
    folder = mlxgpt.export(ours, "out")
    again = mlxgpt.load(folder)
    assert (again.config, again.tokenizer, again.details) == (
        ours.config,
        ours.tokenizer,
        ours.details,
    )
    np.testing.assert_allclose(their_logits(in_transformers(folder), IDS), expected, atol=1e-5)
    tokenizer = needs.module("transformers").AutoTokenizer.from_pretrained(folder)
    assert tokenizer(TEXT).input_ids == ours.prompt_ids(TEXT)
    if "mlx-lm" in report("export", "--model", folder, "--out=again")["programs"]:
        np.testing.assert_allclose(mlx_lm_logits(folder, IDS), expected, atol=1e-4)
    else:
        with pytest.raises(ValueError, match="shape"):
            mlx_lm_logits(folder, IDS)


def test_transformers_is_not_named_where_it_would_split_text_otherwise():
    ours = exported.model("qwen2")
    made = report("export", "--model", mlxgpt.export(ours, "hf"), "--out=out")
    theirs = needs.module("transformers").AutoTokenizer.from_pretrained("out")
    assert theirs.encode(text := "cafe\u0301") != ours.tokenizer.encode(text)
    assert made["programs"] == ["mlxgpt"]


def test_a_template_for_completions_begins_a_prompt_as_fine_tuning_did(saved):
    ours = mlxgpt.load(saved.folder)
    ours = replace(ours, details=replace(ours.details, prompt_end="\n"))
    theirs = needs.module("transformers").AutoTokenizer.from_pretrained(mlxgpt.export(ours, "out"))
    framed = theirs.apply_chat_template([{"role": "user", "content": "the king sees"}])
    assert framed.input_ids == ours.prompt_ids("the king sees")


@pytest.mark.parametrize("saved", ["qwen2", "qwen3"], indirect=True)
@pytest.mark.parametrize("named", [{}, {"tokenizer_class": "Qwen2Tokenizer"}])
def test_a_qwen_with_only_the_older_tokenizer_files_splits_as_qwen_does(saved, named):
    folder = shutil.copytree(saved.folder, Path("older"))
    vocab, merges = mlxgpt.load(folder).tokenizer.to_vocabulary()
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.json").write_text(json.dumps(vocab))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in merges))
    roles = dict.fromkeys(["eos_token", "pad_token", "unk_token"], "</s>")
    (folder / "tokenizer_config.json").write_text(json.dumps(roles | named))
    theirs = needs.module("transformers").AutoTokenizer.from_pretrained(folder)
    ours, text = mlxgpt.load(folder), tiny.text(20) + TEXT + "cafe\u0301"
    assert ours.tokenizer.encode(text) == theirs.encode(text)
    again = needs.module("transformers").AutoTokenizer.from_pretrained(mlxgpt.export(ours, "out"))
    assert again.encode(text) == theirs.encode(text)


@pytest.mark.parametrize("saved", ["llama3", "tinyllama", "smollm", "qwen3"], indirect=True)
def test_llama_cpp_gives_the_same_ids_and_logits(saved, tmp_path):
    needs.module("gguf")
    ours, errors = mlxgpt.load(saved.folder), {}
    expected = ours.logits(ours.prompt_ids(published.TEXTS[0]))[-1]
    for bits in (32, 16, 8, 4):
        path = mlxgpt.export(ours, tmp_path / f"{bits}.gguf", bits=bits)
        errors[bits] = np.std(llama_logits(path, published.TEXTS[0]) - expected) / np.std(expected)
    assert errors[32] < 1e-5 < errors[16] < 0.01 and errors[16] < errors[8] < 0.1
    assert errors[8] < errors[4] < 0.7
    assert llama_ids(path, TEXT) == ours.prompt_ids(TEXT)


def test_qwen2_goes_to_llama_cpp_and_mlx_lm(tmp_path):
    """Both take its heads to be width / heads wide, as they are in every published one."""
    needs.module("gguf")
    ours = exported.model("qwen2", kv_heads=1, rope_base=1e6)
    expected = ours.logits(ours.prompt_ids(TEXT[:20]))[-1]
    path = mlxgpt.export(ours, tmp_path / "out.gguf")
    np.testing.assert_allclose(llama_logits(path, TEXT[:20]), expected, atol=1e-4)
    np.testing.assert_allclose(
        mlx_lm_logits(mlxgpt.export(ours, "hf"), IDS), ours.logits(IDS), atol=1e-4
    )


@pytest.mark.parametrize("family", ["gpt2", "llama", "modern"])
@pytest.mark.parametrize("bits", [None, 3, 4, 8])
def test_what_mlx_lm_converts_opens(family, bits):
    mlxgpt.export(exported.model(family, width=64, heads=2, mlp_width=256), "hf")
    needs.module("mlx_lm").convert("hf", "mlx", quantize=bool(bits), q_bits=bits)
    ours = mlxgpt.load("mlx")
    assert ours.config.bits == bits
    np.testing.assert_allclose(ours.logits(IDS), mlx_lm_logits("mlx", IDS), atol=2e-4)
    if bits in (4, 8):
        np.testing.assert_allclose(
            mlxgpt.load("hf", bits=bits).logits(IDS), ours.logits(IDS), atol=1e-5
        )


@pytest.mark.parametrize(("family", "mlp_width"), [("gpt2", 256), ("modern", 96), ("llama", 40)])
@pytest.mark.parametrize("bits", [16, 8, 4])
def test_mlx_lm_opens_what_is_quantised_here(family, mlp_width, bits):
    ours = exported.model(family, width=64, heads=2, mlp_width=mlp_width)
    folder, whole = mlxgpt.export(ours, "small", bits=bits), mlxgpt.export(ours, "whole")
    again = mlxgpt.load(folder).logits(IDS)
    np.testing.assert_allclose(again, mlx_lm_logits(folder, IDS), atol=2e-4)
    assert 0 < np.std(again - ours.logits(IDS)) / np.std(again) < {16: 0.01, 8: 0.1, 4: 0.9}[bits]
    sizes = [(path / "model.safetensors").stat().st_size for path in (folder, whole)]
    assert sizes[0] / sizes[1] < (bits + 3) / 32


def test_an_adapter_gives_the_same_logits_merged_and_in_peft(saved):
    peft = needs.module("peft")
    rates = dict(lora=3, steps=3, learning_rate=0.05, context=16, held_out=0)
    ours = mlxgpt.load(mlxgpt.finetune(saved.folder, "text.txt", **rates).run)
    expected = ours.logits(IDS)
    assert np.abs(expected - their_logits(saved.theirs, IDS)).max() > 0.1
    merged = in_transformers(mlxgpt.export(ours, "merged"))
    alone = peft.PeftModel.from_pretrained(
        in_transformers(saved.folder), mlxgpt.export(ours, "alone", "peft")
    )
    for theirs in (merged, alone):
        np.testing.assert_allclose(their_logits(theirs, IDS), expected, atol=2e-4)


def test_peft_opens_an_adapter_for_gpt2():
    base = mlxgpt.export(exported.model("gpt2"), "base")
    ours = mlxgpt.load(mlxgpt.finetune(base, "text.txt", lora=2, steps=3, learning_rate=0.05).run)
    folder = mlxgpt.export(ours, "alone", "peft")
    theirs = needs.module("peft").PeftModel.from_pretrained(in_transformers(base), folder)
    np.testing.assert_allclose(their_logits(theirs, IDS), ours.logits(IDS), atol=1e-4)
    assert "adapter alone" in refusal("sample", "--model", folder)


@pytest.mark.parametrize(
    ("preset", "data", "options"),
    [
        ("modern", "text.txt", {}),
        ("gpt1", "text.txt", {}),
        ("mini", "pairs.csv", {}),  # which adds a token
        ("gpt2", "text.txt", {"bits": 4}),
    ],
)
def test_peft_opens_an_adapter_on_a_run_of_ours(preset, data, options):
    peft = needs.module("peft")
    rows = "".join(f"day {n},cat\n" for n in range(40))
    Path("pairs.csv").write_text("prompt,completion\n" + rows)
    base = mlxgpt.train("text.txt", preset=preset, steps=3, **tiny.OPTIONS | {"width": 32}).run
    rates = dict(lora=2, steps=3, learning_rate=0.05, held_out=0)
    ours = mlxgpt.load(mlxgpt.finetune(base, data, **rates, **options).run)
    ids, notes = [3, 41, ours.config.vocab_size - 1, 7], []
    folder = mlxgpt.export(ours, "out", "peft", note=notes.append)
    assert str(folder / "base") in notes[0]
    shutil.rmtree("runs")
    theirs = peft.AutoPeftModelForCausalLM.from_pretrained(folder)
    np.testing.assert_allclose(their_logits(theirs, ids), ours.logits(ids), atol=1e-4)
    with theirs.disable_adapter():
        assert np.abs(their_logits(theirs, ids) - ours.logits(ids)).max() > 1e-3


def test_an_adapter_that_chats_tells_peft_where_a_reply_ends():
    base = mlxgpt.export(chatting.model(template=None), "base")
    Path("chats.jsonl").write_text(json.dumps({"messages": chatting.turns("dog", "犬")}))
    ours = mlxgpt.load(mlxgpt.finetune(base, "chats.jsonl", lora=2, steps=1, held_out=0).run)
    folder = mlxgpt.export(ours, "out", "peft")
    settings = needs.module("transformers").GenerationConfig.from_pretrained(folder)
    assert ours.template.end_of_turn in settings.eos_token_id
    assert not (folder / "base").exists()


@pytest.mark.parametrize(("converted", "bits"), [(False, 4), (True, None), (True, 4)])
@pytest.mark.slow
def test_peft_opens_an_adapter_on_weights_that_only_mlx_has(converted, bits):
    base = mlxgpt.export(exported.model("gpt2", width=64, heads=2, mlp_width=256), "hf")
    if converted:
        needs.module("mlx_lm").convert("hf", base := "mlx", quantize=bool(bits), q_bits=bits)
    rates = dict(lora=2, steps=3, learning_rate=0.05, context=16, bits=bits)
    ours = mlxgpt.load(mlxgpt.finetune(base, "text.txt", **rates).run)
    folder = mlxgpt.export(ours, "out", "peft", note=print)
    theirs = needs.module("peft").AutoPeftModelForCausalLM.from_pretrained(folder)
    np.testing.assert_allclose(their_logits(theirs, IDS), ours.logits(IDS), atol=1e-3)


@pytest.mark.parametrize("saved", ["tinyllama", "qwen3"], indirect=True)
@pytest.mark.parametrize("bits", [[], ["--bits=4"]])
def test_every_command_takes_an_open_model(saved, bits):
    model = ["--model", saved.folder, *bits]
    drawn = report(
        "sample", *model, "--temperature=50", "--samples=8", "--max-tokens=100", "--seed=0"
    )
    ids = [id for sample in drawn["samples"] for id in sample["ids"]]
    assert len(ids) > 400 and len(saved.tokenizer) - 5 < max(ids) < len(saved.tokenizer)
    assert report("inspect", "next", *model, "--prompt=the")["vocab_size"] == len(saved.tokenizer)
    weights = report("inspect", "attention", *model, "--prompt=the king", "--head=6")["weights"]
    np.testing.assert_allclose(np.sum(weights, axis=1), 1, atol=1e-5)
    assert len(report("inspect", "layers", *model, "--prompt=猫")["prompts"][0]["layers"]) == 3
    assert report("inspect", "neighbours", "king", *model)["nearest"]
    assert command("explore", *model, "--save=page.html").exit_code == 0
    Path("labels.tsv").write_text(
        "".join(f"{x}\t{'cat' in x}\n" for x in tiny.text(30).splitlines())
    )
    run = report("finetune", "labels.tsv", *model, "--lora=2", "--steps=2")["run"]
    assert report("classify", "labels.tsv", "--model", run)["rows"] == 30
    assert report("info", "--model", run)["trainable_parameters"] < 10_000
    assert report("eval", "--task=labels.tsv", *model)["rows"] == 30


def test_a_text_scores_as_in_transformers(saved):
    """Each window opens with the begin-of-text token, where the model has one."""
    torch, text = needs.module("torch"), tiny.text(5)
    Path("short.txt").write_text(text)
    found = mlxgpt.evaluate(saved.folder, "short.txt")
    # After a line end, SentencePiece adds no space of its own.
    first, ids = (saved.tokenizer.encode(t, add_special_tokens=False) for t in ("\n", "\n" + text))
    ids = torch.tensor([[saved.tokenizer.bos_token_id, *ids[len(first) :]]])
    loss = saved.theirs(ids, labels=ids).loss.item()
    assert found["loss"] == pytest.approx(loss, abs=1e-4)
    bits = loss * (ids.numel() - 1) / np.log(2)
    assert found["bits_per_byte"] == pytest.approx(bits / len(text.encode()), abs=1e-4)


def gpt2_folder(tokenizer, rows):
    transformers = needs.module("transformers")
    ends = dict(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
    config = transformers.GPT2Config(vocab_size=rows, n_embd=24, n_layer=1, n_head=3, **ends)
    published.randomised(transformers.GPT2LMHeadModel(config)).save_pretrained("gpt2")
    tokenizer.save_pretrained("gpt2")


@pytest.mark.parametrize("older_files", [False, True])
@pytest.mark.parametrize("case", ["padded", "specials first", "added"])
def test_gpt2_folders_as_people_make_them(case, older_files):
    transformers = needs.module("transformers")
    vocab, merges = exported.tokenizer("gpt2").to_vocabulary()
    roles = {}
    if case == "specials first":
        vocab = {name: id for id, name in enumerate(["<s>", "</s>", *[*vocab][:-1]])}
        roles = dict(bos_token="<s>", eos_token="</s>", unk_token="<s>")
    tokenizer = transformers.GPT2Tokenizer(vocab=vocab, merges=merges, **roles)
    if case == "added":
        tokenizer.add_special_tokens({"pad_token": "<pad>", "bos_token": "<bos>"})
        tokenizer.add_tokens(["my cat"])
    gpt2_folder(tokenizer, 384 if case == "padded" else len(tokenizer))
    if older_files:
        Path("gpt2/tokenizer.json").unlink()
        Path("gpt2/vocab.json").write_text(json.dumps(vocab))
        Path("gpt2/merges.txt").write_text(
            "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges)
        )
        added = {name: id for name, id in tokenizer.get_added_vocab().items() if name not in vocab}
        Path("gpt2/added_tokens.json").write_text(json.dumps(added))
    ours, marked = mlxgpt.load("gpt2"), f"{TEXT}<pad><bos></s>{END_OF_TEXT}"
    assert ours.tokenizer.encode(TEXT) == tokenizer.encode(TEXT)
    assert ours.tokenizer.encode(marked, allow_special=True) == tokenizer.encode(marked)
    assert not {*ours.tokenizer.encode(marked)} & {*tokenizer.all_special_ids}
    assert ours.tokenizer.end_of_text == tokenizer.eos_token_id
    assert len(ours.generate(max_tokens=300, temperature=50, seed=0)) > 100
    again = transformers.AutoTokenizer.from_pretrained(mlxgpt.export(ours, "out"))
    assert again.encode(marked) == tokenizer.encode(marked)
    for role in ("eos_token_id", *(["pad_token_id", "bos_token_id"] if case == "added" else [])):
        assert getattr(again, role) == getattr(tokenizer, role)


def test_every_stated_end_token_stops_a_text():
    folder = mlxgpt.export(exported.model("llama"), "out")
    written = report("sample", "--model", folder, "--temperature=0", "--max-tokens=9")["ids"]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [299, written[3]]}))
    ids = report("sample", "--model", folder, "--temperature=0")["ids"]
    assert ids == written[: written.index(written[3])]
    settings = json.loads((mlxgpt.export(folder, "again") / "config.json").read_text())
    assert settings["eos_token_id"] == [written[3], 299]


@pytest.mark.parametrize("saved", ["smollm"], indirect=True)
def test_a_foreign_tokenizer_names_its_extra_and_goes_with_a_run(saved, monkeypatch):
    base = shutil.copytree(saved.folder, "base")
    run = mlxgpt.finetune(base, "text.txt", steps=1, context=16).run
    shutil.rmtree(base)
    assert mlxgpt.load(run).prompt_ids(TEXT) == saved.tokenizer(TEXT).input_ids
    assert report("eval", "--model", run)["tokens"] > 50
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "[hub]" in refusal("sample", "--model", saved.folder)


def test_smollm2_agrees_with_transformers_and_llama_cpp(tmp_path, data_file):
    needs.hub()
    needs.module("gguf")
    ours, theirs = mlxgpt.load(SMOL), in_transformers(SMOL)
    books = [data_file(n).read_text("utf-8")[:20_000] for n in ("tinyshakespeare.txt", "neko.txt")]
    text = "".join([*books, TEXT, Path(tiny.__file__).read_text("utf-8"), "3.14159 and 1,000,000"])
    # AutoTokenizer would take GPT-2's class, which leaves out this one's splitting of digits.
    tokenizer = needs.module("transformers").PreTrainedTokenizerFast.from_pretrained(SMOL)
    assert ours.tokenizer.encode(text) == tokenizer.encode(text)
    ids = tokenizer.encode(books[0][:600] + TEXT)
    np.testing.assert_allclose(ours.logits(ids), their_logits(theirs, ids), atol=1e-3, rtol=0)
    ids = tokenizer.encode(prompt := "The capital of France is")
    assert our_greedy(ours, ids, 16) == their_greedy(theirs, ids, 16)
    path = mlxgpt.export(ours, tmp_path / "out.gguf", bits=16)
    assert llama_ids(path, text) == tokenizer.encode(text)
    made = llama_greedy(tmp_path, "llama-completion", "-m", path, "-p", prompt, "-n", 17)
    assert made == ids + our_greedy(ours, ids, 16)
    path.unlink()
