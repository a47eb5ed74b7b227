"""`mlxgpt tokenizer`: learn a byte-pair encoding, use it, and look at its merges."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from mlxgpt.bounds import require
from mlxgpt.cli import options
from mlxgpt.cli.terminal import emit, examples, note, read_text, show, show_json, show_table
from mlxgpt.errors import MlxgptError
from mlxgpt.paths import path_of, writing
from tokenizer import Tokenizer, TokenizerError
from tokenizer.merges import MAX_VOCAB_SIZE

LABEL_WIDTH = 32

tokenizer_file = click.option(
    "--tokenizer",
    "path",
    metavar="FILE",
    type=options.UserPath(exists=True, dir_okay=False),
    help="A file from `mlxgpt tokenizer train`, in place of a model's tokenizer.",
)


@click.group(epilog=examples("mlxgpt tokenizer train notes/ --out mine.json"))
def command() -> None:
    """Learn a byte-pair encoding, use it, and look at its merges."""


@command.command(epilog=examples("mlxgpt tokenizer train notes/ --out mine.json --vocab-size 1000"))
@click.argument("paths", metavar="TEXT...", nargs=-1, required=True)
@click.option(
    "--out",
    required=True,
    type=options.UserPath(dir_okay=False, path_type=Path),
    help="Where to save it: JSON, or the merges alone if the name ends in .bin.",
)
@click.option("--vocab-size", default=2048, help="How many tokens, the 256 bytes included.")
@click.option(
    "--split",
    type=click.Choice(["none", "gpt2", "qwen2"], case_sensitive=False),
    default="none",
    help="Let merges cross spaces, or keep them within words as GPT-2 or Qwen2 does.",
)
@click.option("--special", metavar="TOKEN", multiple=True, help="Add a special token; repeatable.")
@options.encoding
@options.text_field
@options.finding
@options.as_json
def train(
    paths: tuple[str, ...],
    out: Path,
    vocab_size: int,
    split: str,
    special: tuple[str, ...],
    as_json: bool,
    **reading: Any,
) -> None:
    """Learn a tokenizer from files, folders, or - for standard input."""
    from mlxgpt.data.dataset import TO_TRAIN, read_corpus
    from mlxgpt.data.options import Reading

    require("vocab_size", vocab_size, 256 + len(set(special)), MAX_VOCAB_SIZE)
    check_replaceable(out)
    corpus = read_corpus(paths, Reading.of(**reading), note, TO_TRAIN)
    spans = [corpus.span(file.items) for file in corpus.files if file.role == "train"]
    texts = list(corpus.sample(spans))
    size = sum(len(text.encode()) for text in texts)
    if size < sum(stop - start for start, stop in spans):
        note(f"Learning from a sample of {size:,} bytes, spread over all of it.")
    tokenizer = Tokenizer.train(texts, vocab_size, split=split, special_tokens=special)
    if tokenizer.vocab_size < vocab_size:
        note(f"The text repeats too little to fill a vocabulary of {vocab_size:,}.")
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        tokenizer.save(out)

    tokens = sum(len(tokenizer.encode(text)) for text in texts)
    if as_json:
        counts = {"merges": len(tokenizer.merges), "bytes": size, "tokens": tokens}
        show_json({"out": out, "vocab_size": tokenizer.vocab_size, "split": split, **counts})
    else:
        show(f"Saved a vocabulary of {tokenizer.vocab_size:,} to {out}.")
        show(f"{size:,} bytes become {tokens:,} tokens ({size / tokens:.2f} bytes per token).")


@command.command(epilog=examples('mlxgpt tokenizer encode "banana bandana"'))
@click.argument("text", required=False)
@click.option("--file", metavar="FILE", help="Encode this file in place of TEXT.")
@options.encoding
@click.option("--allow-special", is_flag=True, help="Read a special token's text as that token.")
@tokenizer_file
@options.model
@options.as_json
def encode(
    text: str | None,
    file: str | None,
    encoding: str,
    allow_special: bool,
    path: str | None,
    model: str | None,
    as_json: bool,
) -> None:
    """Print the ids of TEXT, of a file, or of standard input."""
    if text is not None and file is not None:
        raise click.UsageError("Give TEXT or --file, not both.")
    tokenizer = choose(path, model)
    if text is None:
        text = read_text(file or "-", encoding)
    else:
        with suppress(OSError):  # Most text cannot be a file name.
            if path_of(text).is_file():
                note(f"Encoding the name itself. For what the file holds, use --file {text}")
    ids = tokenizer.encode(text, allow_special=allow_special)
    if as_json:
        show_json({"ids": ids, "tokens": len(ids)})
    else:
        show(" ".join(map(str, ids)))


@command.command(epilog=examples("mlxgpt tokenizer decode 257 258"))
@click.argument("ids", nargs=-1)
@tokenizer_file
@options.model
@options.as_json
def decode(ids: tuple[str, ...], path: str | None, model: str | None, as_json: bool) -> None:
    """Print the text of IDS, or of the ids on standard input."""
    tokenizer = choose(path, model)
    numbers = parse_ids(" ".join(ids) if ids else read_text("-", "utf-8"))
    text = tokenizer.decode(numbers)
    if as_json:
        show_json({"text": text, "tokens": len(numbers)})
    elif sys.stdout.isatty():
        show(text, end="" if text.endswith("\n") else "\n")
    else:  # Nothing added or escaped, so that `encode | decode` gives back what went in.
        emit(text.encode())


@command.command("show", epilog=examples("mlxgpt tokenizer show --limit 20"))
@click.option("--limit", type=click.IntRange(min=0), help="List only the first so many merges.")
@tokenizer_file
@options.model
@options.as_json
def show_merges(limit: int | None, path: str | None, model: str | None, as_json: bool) -> None:
    """List the merges in the order in which they were learned."""
    tokenizer = choose(path, model)
    parts = ((id, tokenizer.parts(id)) for id in range(tokenizer.vocab_size))
    every = [(id, pair) for id, pair in parts if pair]
    merges = every[:limit]
    specials = tokenizer.special_tokens
    if as_json:
        listed = [{"id": id, "token": tokenizer.label(id), "parts": pair} for id, pair in merges]
        summary = {"vocab_size": tokenizer.vocab_size, "split": tokenizer.split}
        show_json({**summary, "special_tokens": dict(specials), "merges": listed})
        return

    def label(id: int) -> str:
        whole = tokenizer.label(id)
        return whole if len(whole) <= LABEL_WIDTH else whole[: LABEL_WIDTH - 1] + "…"

    single = tokenizer.vocab_size - len(every) - len(specials)
    unit = "bytes" if single == 256 else "unmerged"
    note(
        f"Vocabulary {tokenizer.vocab_size:,} = {single:,} {unit} + {len(every):,} merged + "
        f"{len(specials)} special; split: {tokenizer.split}. ␣ is a space, \\xNN a single byte."
    )
    rows = [(id, label(id), f"{label(a)} + {label(b)}", f"{a} + {b}") for id, (a, b) in merges]
    rows += [(id, label(id), "(special)", "") for id in specials.values()]
    show_table(["id", "token", "made from", "ids"], rows, "><<<")


def choose(path: str | None, model: str | None) -> Tokenizer:
    """The tokenizer that the options name."""
    if path is None:
        from mlxgpt.loading import load_tokenizer

        return load_tokenizer(model)
    if model is not None:
        raise click.UsageError("Give --tokenizer or --model, not both.")
    return Tokenizer.load(path)


def check_replaceable(out: Path) -> None:
    """A slip such as `--out book.txt` must not destroy the book."""
    if (out.parent / "checkpoint.json").exists():
        raise MlxgptError(
            f"{out.parent} is a checkpoint, which never changes. Choose another --out."
        )
    if out.is_file() and out.stat().st_size:
        try:
            Tokenizer.load(out)
        except TokenizerError:
            raise MlxgptError(
                f"{out} exists and is not a tokenizer. Choose another --out."
            ) from None
    elif out.exists() and not out.is_file():
        raise MlxgptError(f"{out} is not an ordinary file. Choose another --out.")


def parse_ids(text: str) -> list[int]:
    """Ids as `encode` prints them, or as a list is written: 1 2 3, or [1, 2, 3]."""
    words = re.findall(r"[^\s,;、，\[\]]+", text)
    for word in words:
        if not (word.isdecimal() and len(word) < 20):
            raise MlxgptError(f"{word[:40]!r} is not an id. Give whole numbers, such as 72 105.")
    return list(map(int, words))
