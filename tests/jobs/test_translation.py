"""`mlxgpt translate` from pairs to sentences, on a language small enough to learn in moments."""

import itertools
import json
import math
import random

import numpy as np
import pytest
from small_runs import Listener, command, final_bits, refusal, report

import mlxgpt
from mlxgpt import MlxgptError, reference, train_translator, translate
from mlxgpt.api import translate as translating
from mlxgpt.data.dataset import read_table
from mlxgpt.data.examples import Row, Table
from mlxgpt.data.options import Reading
from mlxgpt.data.split import split_dataset
from mlxgpt.jobs.translation import TRANSLATIONS
from mlxgpt.model.build import weights_of
from mlxgpt.tokens.translations import start_and_end

pytestmark = pytest.mark.usefixtures("on_cpu")

NOUNS = {"猫": "cat", "犬": "dog", "鳥": "bird", "王": "king", "馬": "horse", "熊": "bear"}
VERBS = {"見る": "sees", "追う": "follows", "描く": "paints"}
# The verb comes last in one language and second in the other.
PAIRS = [
    (f"{who}が{whom}を{does}", f"the {NOUNS[who]} {VERBS[does]} the {NOUNS[whom]}")
    for who, whom, does in itertools.product(NOUNS, NOUNS, VERBS)
] + [(noun, f"a {NOUNS[noun]}") for noun in NOUNS]


def cells(rows):
    return [(row["source"], row["target"]) for row in rows]


def split(pairs, fraction):
    rows = [Row("pairs.tsv", 1, dict(source=source, target=target)) for source, target in pairs]
    found = split_dataset(table := Table(rows), fraction)
    return [cells(table.rows_in(side)) for side in (found.train, found.valid)]


TRAINED, HELD_OUT = split(PAIRS, 0.1)
SIZES = dict(vocab_size=400, context=12, width=32, layers=1, heads=2, batch_size=16, held_out=0.1)
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SIZES.items()]


def write_pairs(folder, pairs=PAIRS):
    path = folder / "pairs.tsv"
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return path


def numpy_weights(model):
    return {name: np.array(w, np.float64) for name, w in weights_of(model.network).items()}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("translator")
    # With few merges, words stay apart, so that new sentences are made of known tokens.
    options = SIZES | dict(vocab_size=325, steps=300, learning_rate=0.01)
    return train_translator(write_pairs(folder), out=folder / "run", **options)


@pytest.fixture(scope="module")
def model(result):
    return mlxgpt.load(result.run)


@pytest.mark.parametrize("beam", [1, 4])
def test_it_learns_to_translate_sentences_that_it_has_never_seen(model, beam):
    found = translate(model, [source for source, _ in HELD_OUT], beam=beam)

    right = [text == target for text, (_, target) in zip(found, HELD_OUT, strict=True)]
    assert len(right) == 11 and sum(right) >= 8


def test_the_held_out_scores_are_of_the_held_out_pairs_and_not_smoothed(result):
    model = mlxgpt.load(result.run / "checkpoints" / "step-300")
    (start, end), encode = start_and_end(model.tokenizer), model.tokenizer.encode
    pairs = [(encode(source), [start, *encode(target), end]) for source, target in HELD_OUT]
    weights = numpy_weights(model)

    nats = sum(reference.translation_loss(weights, model.config, *pair, 0) for pair in pairs)

    tokens, size = sum(len(t) - 1 for _, t in pairs), sum(len(t) for _, t in HELD_OUT)
    assert result.scores["loss"] == pytest.approx(nats / tokens, abs=1e-4)
    assert result.scores["bits_per_byte"] == pytest.approx(nats / math.log(2) / size, abs=1e-4)


def test_batches_keep_the_order_and_blanks_and_change_no_translation(model, monkeypatch):
    sentences = [source for source, _ in random.Random(0).sample(PAIRS, 9)] + ["", "猫", " \n"]
    alone = [translate(model, sentence)[0] for sentence in sentences]

    together = translate(model, iter(sentences))
    monkeypatch.setattr(translating, "BATCH_TOKENS", 60)

    assert together == alone == translate(model, sentences)
    assert [bool(text) for text in alone] == [True] * 9 + [False, True, False]
    assert translate(model, []) == []


def test_arguments_a_file_a_table_and_standard_input_give_the_same_lines(result, tmp_path):
    (first, one), (second, two) = pairs = TRAINED[:2]
    lines, file = f"{first}\r\n\r\n{second}", tmp_path / "lines.txt"
    file.write_text(lines, encoding="cp932")

    def output(*arguments, **how):
        return command("translate", "--model", result.run, *arguments, **how).stdout

    assert output(first, "", second) == f"{one}\n\n{two}\n"
    assert output("--file", file, "--encoding=cp932") == f"{one}\n\n{two}\n"
    assert output(input=f"\ufeff{lines}\r\n") == f"{one}\n\n{two}\n"
    assert output("--file", write_pairs(tmp_path, pairs)) == f"{one}\n{two}\n"
    assert output(input="") == ""


def test_the_attention_shown_is_the_references(result, model):
    source, target = TRAINED[0]
    arguments = ("translate", "--model", result.run, "--attention", source, "")
    found, blank = report(*arguments)["translations"]
    inputs = [start_and_end(model.tokenizer)[0], *found["ids"][:-1]]

    probs = reference.translator_activations(
        numpy_weights(model), model.config, found["source_ids"], inputs
    )["decoder.0.cross.attention"].mean(axis=0)

    np.testing.assert_allclose(found["attention"]["weights"], probs, atol=1e-4)
    assert blank["attention"] == {"source": [], "target": [], "weights": []}
    text, _, header, *rows = command(*arguments).stdout.strip().splitlines()
    assert text == target and header.split()[1:] == found["attention"]["source"]
    for row, token, expected in zip(rows, found["attention"]["target"], probs, strict=True):
        label, *cells = row.split()
        assert label == token and cells[expected.argmax()].startswith("*")
        assert [int(cell.strip("*")) for cell in cells] == pytest.approx(100 * expected, abs=0.51)


def test_attention_names_the_character_that_a_token_is_part_of(result):
    (found,) = report("translate", "--model", result.run, "--attention", "鯨")["translations"]
    assert found["attention"]["source"] == ["鯨⅓"] * 3


def test_a_translation_that_never_ends_is_cut_and_stays_on_one_line(result, model, monkeypatch):
    endless = model.tokenizer.encode("\n\r") * 5 + [ord("x"), ord("y")]
    endless[0] = ord("w")
    monkeypatch.setattr(translating, "beam_search", lambda *arguments: [endless])

    output = command("translate", "--model", result.run, "猫")

    assert output.stdout.split() == ["w", "xy"] and output.stdout.count("\n") == 1
    assert "had not ended after 12 tokens" in output.stderr


def test_the_word_train_can_be_translated(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = command("translate", "--json", "--model", result.run, "train")

    assert json.loads(output.stdout)["translations"][0]["source"] == "train"
    assert "no run under ./runs" in refusal("translate", "--", "train")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["猫", "x" * 13], "Sentence 2 has 13 tokens"),
        (["猫", "--beam=0"], "beam is 0"),
        (["--file=missing.txt"], "missing.txt does not exist"),
    ],
)
def test_what_cannot_be_translated_is_refused(result, arguments, words):
    assert words in refusal("translate", "--model", result.run, *arguments)


def test_commands_that_do_not_apply_say_so_and_info_applies(result, tmp_path):
    pairs, out = write_pairs(tmp_path, [("prompt", "completion"), *PAIRS]), tmp_path / "out"
    for arguments in (
        ["sample"],
        ["eval"],
        ["eval", pairs],
        ["finetune", pairs, "--out", out],
        ["classify", "--text=猫"],
        ["export", "--format=hf", "--out", out],
        ["export", "--format=gguf", "--out", out],
        ["inspect", "attention", "--prompt=猫"],
        ["explore"],
    ):
        assert "translator" in refusal(*arguments, "--model", result.run).replace(
            str(result.run), ""
        ), arguments
    assert not out.exists()
    assert report("info", "--model", result.run)["parameters"] == result.parameters


def test_a_stopped_run_resumes_to_the_same_bits_but_not_on_other_pairs(tmp_path):
    pairs, whole, broken = write_pairs(tmp_path), tmp_path / "whole", tmp_path / "broken"
    report("translate", "train", pairs, "--out", whole, "--steps=12", *FLAGS)
    stopped = train_translator(pairs, out=broken, steps=12, on_event=Listener(4), **SIZES)

    write_pairs(tmp_path, PAIRS[1:])
    assert "has changed" in refusal("translate", "train", "--resume", "--out", broken)
    assert "translate train --resume" in refusal("train", "--resume", "--out", broken)
    write_pairs(tmp_path)
    report("translate", "train", "--resume", "--out", broken)

    assert not stopped.finished and final_bits(broken) == final_bits(whole)


def test_pairs_that_are_too_long_are_counted_and_a_short_table_gets_a_short_run(tmp_path):
    pairs = write_pairs(tmp_path, [*PAIRS[:20], ("猫", "abcdefghijklmnopqrstuvwxyz")])
    events = Listener(stop_at=1)

    train_translator(pairs, out=tmp_path / "run", on_event=events, **SIZES | dict(held_out=0))

    assert "longer than 12 tokens: 1." in events.notes and "cut to 100 steps" in events.notes
    assert "20 to train on, 0 held out" in events.notes


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--preset=mini", "Choose from translator, transformer-base"),
        ("--context=1", "No pair to train on fits"),
        ("--vocab-size=257", "258 or more"),
        ("--held-out=1", "held-out is 1"),
        ("--heads=5", "cannot be shared"),
    ],
)
def test_what_cannot_be_trained_is_refused_and_leaves_nothing(tmp_path, option, words):
    arguments = (write_pairs(tmp_path), "--out", tmp_path / "run", *FLAGS, option)

    assert words in refusal("translate", "train", *arguments)
    assert not (tmp_path / "run").exists()


def test_training_needs_its_own_command_a_file_and_known_options():
    assert "mlxgpt translate train" in refusal("train", "text.txt", "--preset=translator")
    assert "Name a file of sentence pairs" in refusal("translate", "train")
    with pytest.raises(MlxgptError, match="no option named stepz"):
        train_translator("pairs.tsv", stepz=3)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "\ufeff猫だ\ta cat, then\r\n\r\n犬だ\ta dog\r\n"),
        ("a.csv", 'My phrases\nTarget,Source\n"a cat, then",猫だ\na dog,犬だ\n'),
        ("a.csv", "prompt;completion\n猫だ ; a cat, then\n犬だ;a dog\n"),
        ("a.jsonl", '{"src": "猫だ", "tgt": "a cat, then"}\n{"src": "犬だ", "tgt": "a dog "}\n'),
    ],
)
def test_tables_as_people_save_them_hold_the_same_pairs(tmp_path, name, content):
    path = tmp_path / name
    path.write_text(content)

    pairs = read_table([path], Reading(), TRANSLATIONS).rows
    assert cells(pairs) == [("猫だ", "a cat, then"), ("犬だ", "a dog")]
    assert [source.strip() for source in translating.read_sources(path, "utf-8", print)] == [
        "猫だ",
        "犬だ",
    ]
