"""What is held out: nothing that is learned, nor a near-copy of it."""

import json
import random
import string

import pytest
from corpora import BYTES, prose, texts_of
from pollution import edited
from written import write, write_all

from mlxgpt.data.collector import Wanted
from mlxgpt.data.dataset import TO_FINETUNE, read, read_corpus
from mlxgpt.data.examples import Kind, Table
from mlxgpt.data.options import Reading
from mlxgpt.data.split import size_of, split_dataset
from mlxgpt.errors import MlxgptError
from mlxgpt.tokens.prepare import prepare_tokens
from tokenizer import END_OF_TEXT, Tokenizer


@pytest.mark.parametrize("seed", range(40))
def test_every_byte_is_on_one_side_and_about_the_fraction_is_held_out(seed, corpus_of):
    rng = random.Random(seed)
    count, fraction = rng.choice([1, 2, 7, 40, 300]), rng.choice([0, 0.1, 0.25, 0.9])
    corpus = corpus_of(*(prose(n, int(10 ** rng.uniform(1.5, 3))) for n in range(count)))
    split = split_dataset(corpus, fraction)
    spans = sorted(split.train + split.valid)
    assert [start for start, _ in spans] == [0, *(stop for _, stop in spans[:-1])]
    assert sum(len(corpus.read(*span).encode()) for span in spans) == corpus.byte_count
    share = size_of(split.valid) / corpus.byte_count
    assert share == pytest.approx(fraction, abs=0.5 * min(fraction, 1 - fraction))


def test_short_documents_stay_whole_and_come_from_all_over(corpus_of):
    corpus = corpus_of(*(f"document {n:03}" for n in range(100)))
    split = split_dataset(corpus, 0.1)
    assert list(corpus.sample(split.valid)) == [f"document {n:03}" for n in range(4, 100, 10)]


def test_a_lone_document_is_held_out_in_ten_stretches_of_whole_lines(corpus_of):
    corpus = corpus_of("".join(f"{n:04}\n" for n in range(5001)))
    held_out = list(corpus.sample(split_dataset(corpus, 0.1).valid))
    assert [int(text[:5]) for text in held_out] == pytest.approx(range(450, 5000, 500), abs=1)
    assert all(text[4] == "\n" for text in held_out)


def test_old_and_new_text_are_both_on_both_sides(tmp_path):
    old = write(tmp_path / "old.txt", "o" * 10_000)
    new = write_all(tmp_path / "new", {"a": "a" * 100, "b": "b" * 200})
    corpus, tokenizer = read_corpus([old, new]), Tokenizer([], special_tokens=[END_OF_TEXT])
    split = [split_dataset(corpus, 0.1)]
    train, held_out = texts_of(prepare_tokens(corpus, tmp_path / "t", tokenizer, split=split))
    assert train.split(END_OF_TEXT) == ["o" * 9000, "a" * 90, "b" * 180]
    assert held_out.split(END_OF_TEXT) == ["o" * 1000, "a" * 10, "b" * 20]


def test_a_mixtures_sources_keep_their_own_tokens(tmp_path):
    corpus = read_corpus(
        [write(tmp_path / letter, letter * size) for letter, size in [("a", 50), ("b", 20)]]
    )
    whole = split_dataset(corpus, 0.1, spread=False, by_source=True)
    split = [whole.within(*corpus.span(documents)) for _, documents in corpus.sources]
    tokens = prepare_tokens(corpus, tmp_path / "t", BYTES, split=split)
    found = [[bytes(side.tolist()) for side in source] for source in tokens.sources]
    assert found == [[b"a" * 45, b"a" * 5 + b"\n"], [b"b" * 18, b"b" * 2]]


def letters(rng, length):
    return "".join(rng.choices(string.ascii_lowercase, k=length))


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


ROWS = {
    "text": lambda prompt, reply: {"text": prompt + reply},
    "label": lambda prompt, reply: {"text": prompt + reply, "label": len(reply) % 2},
    "completion": lambda prompt, reply: {"prompt": prompt, "completion": reply},
    "conversation": lambda prompt, reply: {"messages": turns(prompt, "so", reply[:9], reply)},
    "preference": lambda prompt, reply: {"prompt": prompt, "chosen": reply, "rejected": "no"},
    "translation": lambda prompt, reply: {"source": prompt, "target": reply},
}


def family_of(kind, rng):
    """Rows that have to stay together: light edits of one, or answers to one prompt."""
    prompt, reply = letters(rng, 60), letters(rng, rng.randrange(150, 400))
    count = rng.choice([1, 1, 2, 4])
    if kind in ("text", "label") or rng.random() < 0.5:
        return [
            ROWS[kind](edited(prompt, 0.01, rng), edited(reply, 0.01, rng)) for _ in range(count)
        ]
    spellings = [prompt, prompt.upper(), f" {prompt}?", prompt]
    return [ROWS[kind](spelled, letters(rng, 99)) for spelled in spellings[:count]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("way", ["spread", "end", "valid", "test", "valid test", "sources"])
@pytest.mark.parametrize("kind", ROWS)
def test_no_group_is_on_two_sides_and_every_row_is_accounted_for(kind, way, seed, tmp_path):
    rng = random.Random(f"{kind} {way} {seed}")
    rows = [
        (family, row) for family in range(rng.randrange(30, 60)) for row in family_of(kind, rng)
    ]
    rows += [(-1, rows[0][1] | {"weight": 0}), *rng.sample(rows, 2)]
    rng.shuffle(rows)
    names = {"spread": ["a"], "end": ["a"], "sources": ["a", "b"]}.get(way) or [
        "train"
    ] * 6 + way.split()
    families = {}
    for number, name in enumerate(names):
        path = tmp_path / f"{name}-{number}.jsonl"
        own = rows[number :: len(names)]
        write(path, "".join(json.dumps(row) + "\n" for _, row in own))
        families |= {f"{path}:{line}": family for line, (family, _) in enumerate(own, 1)}
    paths = sorted(tmp_path.iterdir()) if way == "sources" else [tmp_path]
    wanted = Wanted((Kind.TRANSLATION,), own_split=True) if kind == "translation" else TO_FINETUNE
    dataset, fraction = read(paths, Reading(), wanted), rng.choice([0.1, 0.25, 0.5])
    notes = []
    split = split_dataset(dataset, fraction, way != "end", way == "sources", notes.append)

    def names_on(side):
        spans = map(dataset.span, range(len(dataset)))
        return [
            dataset.name_of(n)
            for n, (a, b) in enumerate(spans)
            if any(a < stop and start < b for start, stop in side)
        ]

    train, valid, test = map(names_on, (split.train, split.valid, split.test))
    assert train and valid and -1 not in map(families.get, train + valid)
    for cut in set(train) & set(valid):  # A long document has an end held out, if it has no copy.
        assert (
            kind == "text" and [families[name] for name in train + valid].count(families[cut]) == 2
        )
        train.remove(cut)
    assert not {*map(families.get, train)} & {*map(families.get, valid + test)}
    assert {name for name in train if "/valid-" in name or "/test-" in name} == set()
    skipped = [name for names in dataset.log.skipped.values() for name in names]
    rest = families.keys() - {*train, *valid, *test, *skipped}
    assert len(train + valid + test + skipped) + len(rest) == len(rows)
    own_held_out = test + (valid if "valid" in way else [])
    assert {*map(families.get, rest)} <= {*map(families.get, own_held_out)}
    assert not rest or f"Left out {len(rest)} " in "".join(notes)
    if "valid" not in way and isinstance(dataset, Table):
        assert len(valid) == pytest.approx(fraction * len(train + valid), abs=4)


@pytest.mark.parametrize("spread", [True, False])
@pytest.mark.parametrize("originals", [2, 5, 12])
def test_long_drafts_stay_together(corpus_of, originals, spread):
    rng = random.Random(originals)
    texts = [letters(rng, 3000) for _ in range(originals)]
    corpus = corpus_of(
        *(edited(text[: 3000 - 150 * n], 0.01, rng) for n in range(3) for text in texts)
    )
    split = split_dataset(corpus, 0.1, spread)
    held = [n for n in range(len(corpus)) if size_of(split.within(*corpus.span(n)).valid)]
    assert len(held) == 3 and len({n % originals for n in held}) == 1
    assert size_of(split.valid) == size_of(map(corpus.span, held))


def test_drafts_of_one_text_cannot_be_kept_apart_and_that_is_said(corpus_of):
    text = letters(rng := random.Random(0), 3000)
    corpus = corpus_of(*(edited(text, 0.01, rng) for _ in range(3)))
    split = split_dataset(corpus, 0.1, note=(notes := []).append)
    assert size_of(split.valid) == pytest.approx(900, abs=9) and "look too good" in notes[0]


def test_a_template_or_a_greeting_does_not_make_one_group_of_all(tmp_path):
    rng = random.Random(0)
    system = {"role": "system", "content": letters(rng, 900)}
    chats = [[system, *turns("Hello", "Hi", letters(rng, 40), letters(rng, 40))] for _ in range(50)]
    path = write(tmp_path / "a.json", json.dumps([{"messages": chat} for chat in chats]))
    split = split_dataset(read([path], Reading(), TO_FINETUNE), 0.1, note=(notes := []).append)
    assert (size_of(split.valid), notes) == (5, [])


def test_held_out_rows_are_spread_over_a_sorted_file(tmp_path):
    path = write(tmp_path / "a.csv", "".join(f"text {n // 2},{n // 200}\n" for n in range(400)))
    held_out = (table := read([path], Reading(), TO_FINETUNE)).rows_in(
        split_dataset(table, 0.1).valid
    )
    assert len(held_out) == 40 and {row["label"] for row in held_out} == {"0", "1"}


def test_a_valid_file_that_is_the_train_file_again_is_an_error(tmp_path):
    write_all(tmp_path, dict.fromkeys(["train.csv", "valid.csv"], "text,label\na,1\nb,0"))
    with pytest.raises(MlxgptError, match="in the valid or test files too"):
        split_dataset(read([tmp_path], Reading(), TO_FINETUNE), 0.1)


def test_a_valid_file_that_is_a_part_of_the_train_file_is_not_learned(tmp_path):
    text = letters(random.Random(0), 20_000)
    write_all(tmp_path, {"train.txt": text, "valid.txt": text[5500:8500]})
    split = split_dataset(read([tmp_path], Reading(), TO_FINETUNE), 0.1)
    assert split.train == [(0, 5000), (9000, 20_000)]


def test_many_copies_of_an_example_are_no_template(tmp_path):
    rng = random.Random(0)
    texts = [letters(rng, 300) for _ in range(15)]
    rows = [
        {"text": edited(text, 0.01, rng), "label": n}
        for n, text in enumerate(texts)
        for _ in range(12)
    ]
    table = read([write(tmp_path / "a.json", json.dumps(rows))], Reading(), TO_FINETUNE)
    split = split_dataset(table, 0.2)
    train, valid = ({row["label"] for row in table.rows_in(s)} for s in (split.train, split.valid))
    assert len(valid) == 3 and train.isdisjoint(valid)
