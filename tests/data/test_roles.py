"""Which files are a data set's own train, valid and test."""

import json
import zipfile
from pathlib import Path

import pytest
from written import write_all

from mlxgpt.data.dataset import TO_FINETUNE, TO_TRAIN, read
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError


def content(name):
    return json.dumps({"text": name}) if name.endswith("jsonl") else name


def roles_in(*paths):
    corpus = read(paths, Reading(), TO_TRAIN)
    return {next(corpus.blocks(file.items[0])): file.role for file in corpus.files}


@pytest.mark.parametrize(
    "names",
    [
        "train.jsonl=train valid.jsonl=valid test.jsonl=test all.jsonl= README.md= notes.txt=",
        "data/train-00000-of-00002.jsonl=train data/train-00001-of-00002.jsonl=train"
        " data/test-00000-of-00001.jsonl=test",
        "gsm_Train.jsonl=train gsm_DEV.jsonl=valid test_hard.jsonl=test contest.jsonl=",
        "wiki.train.tokens=train wiki.valid.tokens=valid wiki.test.tokens=test vocab.txt=",
        "train/a.txt=train train/b/c.txt=train val/a.txt=valid test/a.txt=test about.txt=",
        "data.jsonl=train test.jsonl=test",
        "notes.txt=train dev/posts.jsonl=train train/a.py=train test/a.py=train",
        "train-00000-of-00002.jsonl=train test-00000-of-00001.jsonl=test README.md=",
        "train=train test=test README.md=",
        "train.en=train val.en=valid test.en=test",
        "train_data.txt=train train_10M.txt=train dev.txt=valid test_set.txt=test",
        "myTrain.jsonl=train myTest.jsonl=test",
        "data.jsonl=train test/train_like.jsonl=test",
        "a.md=train docs/train.md=train docs/eval.md=train training/a.txt=train dev/a.txt=train",
        "training_faq.jsonl=train billing_faq.jsonl=train blood_test_faq.jsonl=test",
        "story.txt=train valid.txt=valid",
        "train.py=train test.py=train test/a.py=train requirements/dev.txt=train",
        "train-journey.txt=train dev-notes.txt=train blood_test.txt=train",
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_a_folders_own_split_holds_whatever_else_lies_in_it(tmp_path, names, zipped):
    expected = dict(pair.split("=") for pair in names.split())
    path = write_all(tmp_path / "dev", {name: content(name) for name in expected})
    if zipped:
        with zipfile.ZipFile(path := tmp_path / "in.zip", "w") as archive:
            for name in expected:
                archive.writestr(name, content(name))
    assert roles_in(path) == {name: role for name, role in expected.items() if role}


def test_named_files_keep_their_roles_unless_nothing_else_is_named(tmp_path):
    names = ["more.jsonl", "test.jsonl", "train.jsonl"]
    more, test, train = map(write_all(tmp_path, {n: content(n) for n in names}).joinpath, names)
    assert list(roles_in(more, test, train).values()) == ["train", "test", "train"]
    write_all(tmp_path, {"train/a.txt": "a", "test/b.txt": "b"})
    assert roles_in(tmp_path / "test", tmp_path / "train") == {"a": "train", "b": "test"}
    assert roles_in(test) == {"test.jsonl": "train"}


def test_a_test_without_answers_does_not_stop_the_run(tmp_path):
    write_all(
        tmp_path, {"train.tsv": "text\tlabel\na\t1\nb\t0", "test.tsv": "id\tbody\tn\n1\tc\t2"}
    )
    table = read([tmp_path], Reading(), TO_FINETUNE)
    assert len(table) == 2 and table.log.skipped == {"test file": [str(tmp_path / "test.tsv")]}


def test_label_folders_within_a_split(tmp_path):
    names = [f"{role}/{label}/a.txt" for role in ("test", "train") for label in ("neg", "pos")]
    table = read(
        [write_all(tmp_path, {n: n for n in names})], Reading(label_folders=True), TO_FINETUNE
    )
    found = [(f.role, table.rows[f.items[0]]["label"]) for f in table.files]
    assert found == [Path(name).parts[:2] for name in names[2:] + names[:2]]


def test_a_folder_of_held_out_files_alone_has_nothing_to_train_on(tmp_path):
    with pytest.raises(MlxgptError, match="no text to train on"):
        roles_in(write_all(tmp_path, {n: content(n) for n in ("valid.jsonl", "test.jsonl")}))
