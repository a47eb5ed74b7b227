"""Every kind of training has --dry-run, --resume and --workers, because one driver runs them."""

import json
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from small_runs import Listener, ended, final_bits, report, unhurried  # noqa: F401

import mlxgpt

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")

LINES = tiny.text(60).splitlines()
PAIRS = "".join(f"{line[:8]}{n},{line[-7:]}\n" for n, line in enumerate(LINES))
CHATS = [
    {"messages": [dict(role="user", content=x[-4:]), dict(role="assistant", content=x[:5])]}
    for x in LINES
]
KINDS = {
    "pretraining": ("train", "a.txt", tiny.text(60)),
    "text": ("finetune", "a.txt", tiny.text(60, seed=1)),
    "completions": ("finetune", "a.csv", "prompt,completion\n" + PAIRS),
    "labels": ("finetune", "a.tsv", "".join(f"{x[:8]}{x[-3:]}\t{'cat' in x}\n" for x in LINES)),
    "chat": ("finetune", "a.jsonl", "".join(json.dumps(row) + "\n" for row in CHATS)),
    "preferences": ("finetune", "a.csv", "prompt,chosen,rejected\n" + PAIRS.replace("\n", ",no\n")),
    "translation": ("translate train", "a.csv", "source,target\n" + PAIRS),
}
KINDS |= {f"lora-{name}": KINDS[name] for name in ("text", "labels", "chat", "preferences")}
QUICK = ("pretraining", "completions", "lora-preferences")
SIZES = tiny.OPTIONS | dict(context=32)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    (folder / "text").write_text(tiny.text(60))
    return mlxgpt.train(folder / "text", out=folder / "run", steps=2, **SIZES).run


@pytest.fixture(
    scope="module",
    params=[
        name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in KINDS
    ],
)
def kind(request, base, tmp_path_factory):
    """A command line, the same in Python, and what they give in one process with no stop."""
    name, file, content = KINDS[request.param]
    path = tmp_path_factory.mktemp(request.param) / file
    path.write_text(content)
    options = (dict(model=base) if name == "finetune" else SIZES) | dict(steps=6, batch_size=4)
    options |= dict(lora=2) if request.param.startswith("lora") else {}
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    words = [*name.split(), path, *flags]
    whole = report(*words, "--out", path.parent / "whole")
    return SimpleNamespace(name=name, path=path, options=options, words=words, whole=whole)


def test_a_dry_run_forecasts_the_run_and_writes_nothing(kind, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mlxgpt.tools.dry_run.TIMED_SECONDS", 0.02)
    forecast = report(*kind.words, "--dry-run")
    for name in ("parameters", "trainable_parameters", "vocab_size", "forecast_memory"):
        assert forecast[name] == kind.whole[name]
    assert forecast["steps"] == 6 and not [*tmp_path.iterdir()]
    assert mlxgpt.dry_run(kind.path, command=kind.name, **kind.options).disk == forecast["disk"]


def test_a_stopped_run_resumes_to_the_same_bits_without_its_files(kind, tmp_path):
    path, options = shutil.copy(kind.path, tmp_path), dict(kind.options)
    start = {
        "train": mlxgpt.train,
        "finetune": partial(mlxgpt.finetune, options.pop("model", None)),
        "translate train": mlxgpt.train_translator,
    }[kind.name]
    assert not start(path, out=tmp_path / "run", on_event=Listener(2), **options).finished
    Path(path).unlink()
    resumed = report(*kind.name.split(), "--resume", "--out", tmp_path / "run")
    assert "its own copy of the data" in resumed["notes"]
    assert final_bits(tmp_path / "run") == final_bits(Path(kind.whole["run"]))


@pytest.mark.slow
def test_two_workers_give_the_scores_of_one(kind, tmp_path):
    two = ended(*kind.words, "--workers=2", "--json", "--out", tmp_path / "run")
    assert two.status == 0 and "rank 0 of 2" in two.errors
    for name in ("initial_loss", "loss", "tokens_seen"):
        assert json.loads(two.out)[name] == pytest.approx(kind.whole[name], rel=1e-4), name
