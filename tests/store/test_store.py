"""Checkpoints and run folders: what is kept, what is chosen, and what is refused."""

import json
import os
import random
import shutil
from contextlib import suppress
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest
import tiny
from small_runs import TEXT, contents, forged, refusal, report

import mlxgpt
from mlxgpt.details import ModelDetails
from mlxgpt.errors import MlxgptError
from mlxgpt.model.build import weights_of
from mlxgpt.records import Damaged, Json, describe_file, read_record, write_record
from mlxgpt.store.checkpoint import (
    WEIGHTS,
    Checkpoint,
    CheckpointManifest,
    Progress,
    save_checkpoint,
)
from mlxgpt.store.opening import first_whole
from mlxgpt.store.run import Run
from tokenizer import Tokenizer

CONFIG = tiny.config("mini", vocab_size=270, layers=1)
TOKENIZER = Tokenizer.train([TEXT], CONFIG.vocab_size, split="none")


def save(folder, step=1, loss=None, seed=0, tokenizer=TOKENIZER, **progress):
    weights = weights_of(tiny.random_model(CONFIG, seed)[0])
    scores = {} if loss is None else {"loss": loss}
    manifest = CheckpointManifest(CONFIG, step, scores, ModelDetails(10), Progress(**progress))
    save_checkpoint(folder, manifest, tokenizer, weights, {"moment": mx.full((3,), seed)})
    return folder


@pytest.fixture
def checkpoint(tmp_path):
    return save(tmp_path / "model")


def test_a_checkpoint_gives_back_what_was_saved(checkpoint):
    opened, expected = Checkpoint(checkpoint), tiny.random_model(CONFIG)[1]
    manifest = CheckpointManifest(CONFIG, 1, {}, ModelDetails(10), Progress())
    assert replace(opened.manifest, files={}) == manifest
    assert opened.tokenizer() == TOKENIZER
    np.testing.assert_equal({k: np.array(v) for k, v in opened.arrays(WEIGHTS).items()}, expected)


def test_a_checkpoint_is_never_overwritten(checkpoint):
    before = contents(checkpoint.parent)
    with pytest.raises(MlxgptError, match="never overwritten"):
        save(checkpoint, seed=1)
    assert contents(checkpoint.parent) == before


def test_files_reach_the_disk_before_the_folder_gets_its_name(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(
        "mlxgpt.disk.flush_to_disk",
        lambda path: flushed.append((path.name, (tmp_path / "model").exists())),
    )
    names = {path.name for path in save(tmp_path / "model").iterdir()}
    assert {name for name, named in flushed if not named} > names
    assert flushed[-1] == (tmp_path.name, True)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "checkpoint.json"])
@pytest.mark.parametrize("harm", ["flip", "truncate", "empty", "delete", "folder", "pipe"])
def test_a_damaged_file_is_refused_by_name(checkpoint, name, harm):
    path = checkpoint / name
    content = bytearray(path.read_bytes())
    content[max(content.rfind(digit) for digit in b"0123456789")] ^= 1
    path.unlink()
    if harm in ("flip", "truncate", "empty"):
        path.write_bytes({"flip": content, "truncate": content[:200], "empty": b""}[harm])
    elif harm != "delete":
        (os.mkdir if harm == "folder" else os.mkfifo)(path)
    message = refusal("sample", "--model", checkpoint)
    assert str(path) in message and "Restore it" in message


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_a_file_from_a_model_of_the_same_shape_is_refused(checkpoint, tmp_path, name):
    other_words = Tokenizer.train([TEXT.upper()], CONFIG.vocab_size, split="none")
    shutil.copy(save(tmp_path / "other", seed=1, tokenizer=other_words) / name, checkpoint)
    assert f"{name} is damaged, or was edited or swapped" in refusal(
        "sample", "--model", checkpoint
    )


def test_an_edited_setting_is_refused_though_the_weights_would_fit(checkpoint):
    path = checkpoint / "checkpoint.json"
    path.write_text(path.read_text().replace('"heads": 3', '"heads": 2'))
    assert "checkpoint.json is damaged or was edited" in refusal("sample", "--model", checkpoint)


def test_the_optimiser_and_the_manifests_layout_do_not_matter_for_sampling(checkpoint):
    sample = ("sample", "--model", checkpoint, "--seed=0", "--max-tokens=5")
    before, path = report(*sample)["ids"], checkpoint / "checkpoint.json"
    (checkpoint / "optimizer.safetensors").unlink()
    path.write_text("\ufeff" + path.read_text(), newline="\r\n")
    assert report(*sample)["ids"] == before


def test_a_newer_format_says_to_upgrade_and_a_newer_field_is_ignored(checkpoint):
    with forged(checkpoint / "checkpoint.json") as record:
        record["licence"] = record["details"]["motto"] = record["files"][WEIGHTS]["md5"] = "new"
    assert mlxgpt.load(checkpoint).step == 1
    with forged(checkpoint / "checkpoint.json") as record:
        record["format"] += 1
    assert "Upgrade mlxgpt" in refusal("sample", "--model", checkpoint)


@pytest.mark.parametrize(
    "change",
    [
        dict(width=999_999, layers=1000, mlp_width=10**6, vocab_size=10**6),
        dict(layers=10**12),
        dict(context=-1),
        dict(family="other"),
        dict(experts=8),
    ],
)
def test_an_impossible_model_is_refused_before_any_of_it_is_built(checkpoint, monkeypatch, change):
    with forged(checkpoint / "checkpoint.json") as record:
        record["config"] |= change
        record["files"][WEIGHTS]["bytes"] *= 1 if "family" in change else 10**3
    monkeypatch.delattr("mlxgpt.model.build.new_model")
    assert "checkpoint.json" in refusal("sample", "--model", checkpoint)


@pytest.mark.parametrize(
    "details",
    [{"start": 270}, {"context": 0}, {"context": 12}, {"prompt_end": 1}, {"labels": ["yes"]}],
    ids=str,
)
def test_details_that_do_not_fit_the_model_are_refused(checkpoint, details):
    with forged(checkpoint / "checkpoint.json") as record:
        record["details"] |= details
    assert "checkpoint.json is damaged" in refusal("sample", "--model", checkpoint)


def test_weights_that_are_no_safetensors_are_refused_despite_their_checksum(checkpoint):
    path = checkpoint / WEIGHTS
    path.write_bytes((2**60).to_bytes(8, "little") + path.read_bytes()[8:])
    with forged(checkpoint / "checkpoint.json") as record:
        record["files"][WEIGHTS] = describe_file(path)
    assert f"{path} cannot be read" in refusal("sample", "--model", checkpoint)


def test_any_damage_to_a_manifest_is_refused_or_changes_nothing(checkpoint):
    rng, path = random.Random(0), checkpoint / "checkpoint.json"
    whole, expected, refused = path.read_bytes(), Checkpoint(checkpoint).manifest, 0
    for _ in range(400):
        at = rng.randrange(len(whole))
        piece = rng.choice([b"", b" ", b"9" * 5000, b"[" * 5000, rng.randbytes(2), b"0"])
        path.write_bytes(whole[:at] + piece + whole[at + rng.choice([0, 1, 7, 10**6]) :])
        try:
            assert Checkpoint(checkpoint).manifest == expected
        except MlxgptError as error:
            refused += str(path) in str(error)
    assert 300 < refused < 400


def test_any_forged_field_gives_a_model_that_works_or_a_clear_error(checkpoint):
    rng, path = random.Random(0), checkpoint / "checkpoint.json"
    values = [None, True, -1, 0, 2, 269, 10**6, 10**400, 0.5, float("nan"), "", "gpt2", [], {}]
    whole, working = path.read_text(), 0
    for _ in range(250):
        path.write_text(whole)
        with forged(path) as record:
            table, name = record, rng.choice(sorted(record))
            while isinstance(table[name], dict) and table[name] and rng.random() < 0.9:
                table, name = table[name], rng.choice(sorted(table[name]))
            table[name] = rng.choice(values)
        with suppress(MlxgptError):
            working += isinstance(mlxgpt.load(checkpoint).generate(max_tokens=1), str)
    assert 10 < working < 100


def test_a_record_comes_back_whatever_json_does_to_it(tmp_path):
    write_record(tmp_path / "record.json", {"labels": {2: "二", 10: ("\ud800", 0.1)}})
    record = read_record(tmp_path / "record.json", Json)
    assert record == {"format": 1, "labels": {"2": "二", "10": ["\ud800", 0.1]}}
    with pytest.raises(Damaged):
        read_record(tmp_path / "record.json", dict[str, int])


@pytest.mark.parametrize(
    ("losses", "kept", "best"),
    [
        ([5, 4, 3, 2], [4, 3], 4),
        ([5, 2, 3, 4, 5], [5, 4, 2], 2),
        ([None, None, None], [3, 2], 3),
        ([3, 2, None, None, None], [5, 4, 2], 5),  # still falling when last scored
        ([2, 3, None, None, None], [5, 4, 2, 1], 1),
    ],
)
def test_the_newest_two_and_the_best_are_kept(tmp_path, losses, kept, best):
    run = Run(tmp_path)
    for step, loss in enumerate(losses, 1):
        save(run.checkpoint_folder(step), step, loss)
        run.prune()
    assert run.checkpoints() == [run.checkpoint_folder(step) for step in kept]
    assert mlxgpt.load(tmp_path).step == best


def test_checkpoints_are_in_the_order_of_their_steps_and_strays_are_left_alone(tmp_path):
    run, strays = Run(tmp_path), ["step-007", "step-9 copy", "step-", "mine"]
    for name in [*strays, "step-9", "step-10", "step-100"]:
        (tmp_path / "checkpoints" / name).mkdir(parents=True)
    run.prune()
    assert [path.name for path in run.checkpoints()] == ["step-100", "step-10"]
    assert all((tmp_path / "checkpoints" / name).exists() for name in strays)


def test_sampling_falls_back_from_a_damaged_best_and_says_so(tmp_path):
    run = Run(tmp_path)
    for step, loss in ((1, 2.0), (2, 1.0)):
        save(run.checkpoint_folder(step), step, loss)
    (run.checkpoint_folder(2) / WEIGHTS).write_bytes(b"")
    sample = report("sample", "--model", tmp_path, "--max-tokens=1")
    assert sample["step"] == 1 and "Falling back to step-1" in sample["notes"]


def test_a_reader_that_a_trainer_overtakes_finds_the_newer_checkpoint(tmp_path):
    run, notes = Run(tmp_path), []
    listed = [save(run.checkpoint_folder(1))]
    for step in (2, 3):
        save(run.checkpoint_folder(step), step)
    run.prune()
    assert first_whole(listed, lambda found: found.manifest.step, notes.append) == 3 and not notes


def test_the_log_survives_torn_and_foreign_lines(tmp_path):
    run = Run(tmp_path)
    run.log({"step": 1})
    with (tmp_path / "metrics.jsonl").open("ab") as log:
        log.write(b'[]\n\xff\n{"step": "2"}\n' + json.dumps({"step": 2}).encode()[:-1])
    run.log({"step": 3})
    assert run.history() == [{"step": 1}, {"step": 3}]
