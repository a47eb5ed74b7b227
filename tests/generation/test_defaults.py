"""A model's generation_config.json gives the defaults for sampling."""

import json
from pathlib import Path

import chatting
import exported
import needs
import pytest
from small_runs import report

import mlxgpt

pytestmark = pytest.mark.usefixtures("on_cpu")

OWN = dict(temperature=1.7, top_k=4, top_p=0.95, repetition_penalty=1.3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlxgpt.export(chatting.model(), "plain")
    mlxgpt.export(chatting.model(), "own")


def published(**settings):
    exported.edit(Path("own/generation_config.json"), settings)
    return mlxgpt.load("own")


def test_they_apply_everywhere_and_an_option_overrides_only_itself():
    own, plain = published(do_sample=True, **OWN), mlxgpt.load("plain")
    how = dict(seed=1, max_tokens=20)
    expected = plain.generate("the", **OWN, **how)
    assert own.generate("the", **how) == expected != plain.generate("the", **how)
    assert "the" + "".join(own.stream("the", **how)) == expected
    flags = ["--model=own", "--prompt=the", "--seed=1", "--max-tokens=20"]
    assert report("sample", *flags)["text"] == expected
    assert report("chat", *flags)["text"] == mlxgpt.chat(plain).send("the", **OWN, **how)
    assert own.generate("the", top_k=9, **how) == plain.generate("the", **OWN | how | {"top_k": 9})


def test_a_greedy_default_gives_way_to_options_that_it_would_ignore():
    own, plain = published(do_sample=False, temperature=1.0), mlxgpt.load("plain")
    assert own.generate("a", max_tokens=9) == plain.generate("a", max_tokens=9, temperature=0)
    assert own.generate("a", max_tokens=9, seed=3) == plain.generate("a", max_tokens=9, seed=3)
    assert (
        own.sample_config(top_p=1, min_p=0).temperature
        == 0
        < own.sample_config(top_p=0.5).temperature
    )
    samples = report("sample", "--model=own", "--samples=3", "--max-tokens=20")["samples"]
    assert len({sample["text"] for sample in samples}) > 1


def test_values_that_set_nothing_are_passed_over():
    own = published(top_k=0, min_p=None, temperature="hot", top_p=0.5, max_new_tokens=9, seed=1)
    assert own.details.sampling == {"top_p": 0.5}


def test_they_outlive_fine_tuning_and_export():
    published(**OWN)
    rows = [{"messages": chatting.turns(f"day {n}", "the king")} for n in range(20)]
    run = mlxgpt.finetune("own", chatting.write_rows("a.jsonl", rows), steps=1, out="run").run
    mlxgpt.export(run, "again")
    assert json.loads(Path("again/generation_config.json").read_text()).items() >= OWN.items()
    assert mlxgpt.load("again").details.sampling == mlxgpt.load(run).details.sampling == OWN


@pytest.mark.oracle
@pytest.mark.parametrize("settings", [OWN, dict(do_sample=False, top_k=5)])
def test_transformers_accepts_what_is_exported(settings):
    mlxgpt.export(published(**settings), "again")
    theirs = needs.module("transformers").GenerationConfig.from_pretrained("again")
    theirs.validate(strict=True)
    assert theirs.do_sample == (settings is OWN)
