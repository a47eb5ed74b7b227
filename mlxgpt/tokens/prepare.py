"""Learn a corpus's tokenizer and write its ids to a folder, or reuse an earlier one."""

import os
import shutil
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from mlxgpt.data.corpus import SAMPLE_BYTES, Corpus, Span
from mlxgpt.data.files import shown
from mlxgpt.data.split import Split, size_of
from mlxgpt.disk import PARTIAL, flush_to_disk
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, ignore
from mlxgpt.paths import writing
from mlxgpt.records import Damaged, describe_file, digest_of
from mlxgpt.tokens.folder import FILES, HELD_OUT, TOKENIZER, TRAIN, Tokens, TokensManifest, id_type
from mlxgpt.tokens.foreign import ForeignTokenizer, continuing, prefix_of
from mlxgpt.tokens.worker import Chunk
from mlxgpt.tokens.workers import core_count, encode_chunks
from tokenizer import END_OF_TEXT, Tokenizer, TokenizerError

CHUNK_BYTES = 1 << 17
UNCUT_LIMIT = 1 << 20  # bytes that are encoded as one piece, at most
BYTES_PER_PROCESS = 2_000_000  # less is done before a process would have paid for its start
PROCESS_LIMIT = 12


@dataclass(frozen=True)
class TokenizerPlan:
    """A tokenizer that is yet to be learned. `vocab_size` counts the end-of-text token."""

    vocab_size: int
    split: str
    end_of_text: bool


def prepare_tokens(
    corpus: Corpus,
    folder: Path,
    tokenizer: Tokenizer | TokenizerPlan,
    *,
    split: Sequence[Split] = (),
    reuse: Iterable[Path] = (),
    overwrite: bool = False,
    note: Notify = ignore,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Tokens:
    """Encode `corpus` into `folder`, by a `split` for each source of a mixture, or one for all.

    A plan's tokenizer learns from the training part only. Tokens of the same text and settings
    are taken from `folder` itself or from a folder in `reuse`, if they verify. Whole tokens of
    anything else in `folder` stay, unless `overwrite`. `progress` is given bytes done and in all.
    """
    split = split or [Split.of(corpus.byte_count, [])]
    recipe = digest_of(
        [corpus.digest, describe_split(split, corpus.byte_count), describe(tokenizer)]
    )
    with writing(shown(folder)):
        tokens = reuse_tokens(folder, recipe, reuse, overwrite, note)
        if tokens is None:
            learned = learn_tokenizer(corpus, split, tokenizer, note)
            try:
                write_tokens(corpus, split, learned, folder, recipe, note, progress)
            except BaseException:
                clear(folder)  # On a full disk, this frees the space again.
                raise
            tokens = Tokens.open(folder)
    if tokens.tokenizer.vocab_size < tokenizer.vocab_size:
        note(
            f"The text repeats too little to fill a vocabulary of {tokenizer.vocab_size:,}, "
            f"so it has {tokens.tokenizer.vocab_size:,} tokens."
        )
    return tokens


def describe_split(split: Sequence[Split], size: int) -> object:
    """Where just the end is held out, that is the byte at which it starts, as in format 1."""
    cut = size_of(split[0].train)
    if list(split) == [Split.of(size, [(cut, size)])]:
        return cut
    return [[part.train, part.valid] for part in split]


def describe(tokenizer: Tokenizer | TokenizerPlan) -> object:
    if isinstance(tokenizer, TokenizerPlan):
        return asdict(tokenizer)
    if isinstance(tokenizer, ForeignTokenizer):
        return tokenizer.digest
    pieces = [tokenizer.token_bytes(token).hex() for token in range(tokenizer.vocab_size)]
    return [tokenizer.split, tokenizer.merges, tokenizer.end_of_text, pieces]


def reuse_tokens(
    folder: Path, recipe: str, reuse: Iterable[Path], overwrite: bool, note: Notify
) -> Tokens | None:
    """Return tokens that were made to this recipe before, or leave `folder` ready for new ones."""
    try:
        present = Tokens.open(folder)
    except Damaged:
        clear(folder)
    else:
        if TokensManifest.read(folder).recipe == recipe:
            return present
        if not overwrite:
            raise MlxgptError(
                f"{shown(folder)} holds the tokens of another text or other settings. Give the "
                "text and settings that made them, or choose another folder with --out."
            )
        clear(folder)
    for source in reuse:
        # Whatever is wrong with another run's tokens is no reason to stop this one.
        with suppress(MlxgptError, OSError):
            manifest = TokensManifest.read(source)
            if manifest.recipe != recipe:
                continue
            for name in FILES:
                try:
                    os.link(source / name, folder / name)
                except OSError:
                    shutil.copyfile(source / name, folder / name)
            seal(folder, manifest)
            tokens = Tokens.open(folder)
            note(f"Reusing the tokens in {shown(source)}.")
            return tokens
        clear(folder)
    return None


def clear(folder: Path) -> None:
    """Remove the files, manifest first. Writing over them would reach runs that share them."""
    folder.mkdir(exist_ok=True)
    for name in (TokensManifest.FILE, *FILES):
        (folder / name).unlink(missing_ok=True)
    for staging in folder.glob(f"{PARTIAL}*"):  # of a file whose writer was killed
        staging.unlink()


def learn_tokenizer(
    corpus: Corpus, split: Sequence[Split], plan: Tokenizer | TokenizerPlan, note: Notify
) -> Tokenizer:
    if not isinstance(plan, TokenizerPlan):
        return plan
    limit = SAMPLE_BYTES // len(split)  # Each source of a mixture gets an equal one.
    sample = "a sample of " if any(size_of(part.train) > limit for part in split) else ""
    note(f"Learning a vocabulary of {plan.vocab_size:,} tokens from {sample}the training text.")
    special_tokens = [END_OF_TEXT] if plan.end_of_text else []
    try:
        return Tokenizer.train(
            (text for part in split if part.train for text in corpus.sample(part.train, limit)),
            plan.vocab_size,
            split=plan.split,
            special_tokens=special_tokens,
        )
    except TokenizerError as error:
        raise MlxgptError(str(error)) from error


def write_tokens(
    corpus: Corpus,
    split: Sequence[Split],
    tokenizer: Tokenizer,
    folder: Path,
    recipe: str,
    note: Notify,
    progress: Callable[[int, int], None],
) -> None:
    lengths = np.array([len(tokenizer.token_bytes(i)) for i in range(tokenizer.vocab_size)])
    lengths[list(tokenizer.special_tokens.values())] = 0
    sizes = {TRAIN: 0, HELD_OUT: 0}
    total = sum(size_of(part.train + part.valid) for part in split)
    progress(0, total)
    counts: dict[str, list[int]] = {TRAIN: [], HELD_OUT: []}  # of each source's tokens
    for name, side in ((TRAIN, "train"), (HELD_OUT, "valid")):
        with (folder / name).open("wb") as file:
            for spans in (getattr(part, side) for part in split):
                processes = min(core_count(), PROCESS_LIMIT, size_of(spans) // BYTES_PER_PROCESS)
                chunks = chunks_of(corpus, spans, tokenizer, note)
                counts[name].append(0)
                with closing(encode_chunks(continuing(tokenizer), chunks, processes)) as results:
                    for result in results:
                        ids = np.frombuffer(result, np.uint32)
                        file.write(ids.astype(id_type(tokenizer.vocab_size)).tobytes())
                        counts[name][-1] += len(ids)
                        sizes[name] += int(lengths[ids].sum())
                        progress(min(sum(sizes.values()), total), total)
    tokenizer.save(folder / TOKENIZER)
    digests = (describe_file(folder / name)["sha256"] for name in FILES)
    manifest = TokensManifest(corpus.digest, recipe, sizes[TRAIN], sizes[HELD_OUT], *digests)
    if len(split) > 1:
        manifest = replace(manifest, sources=tuple(zip(*counts.values(), strict=True)))
    seal(folder, manifest)


def seal(folder: Path, manifest: TokensManifest) -> None:
    """Write the manifest once the files that it lists are on disk."""
    for name in FILES:
        flush_to_disk(folder / name)
    manifest.write(folder)


def chunks_of(
    corpus: Corpus, spans: Sequence[Span], tokenizer: Tokenizer, note: Notify
) -> Iterator[Chunk]:
    """Gather short documents, and cut long ones, into chunks of about one size."""
    chunk: Chunk = []
    size, warned = 0, False
    for at, end in (part for span in spans for part in corpus.parts(*span)):
        ends_document = corpus.ends[bisect_left(corpus.ends, end)] == end < corpus.byte_count
        followed = ends_document or end < spans[-1][1]
        while at < end:
            text, exact = next_piece(corpus, at, end, tokenizer)
            if not exact and not warned:
                warned = True
                note(
                    f"Over {UNCUT_LIMIT >> 20} MB of the text goes on without a break that the "
                    "tokenizer knows, so a few tokens there differ from those of a single pass."
                )
            at, size = at + (length := len(text.encode())), size + length
            chunk.append((text, separator(text, tokenizer) if followed and at == end else []))
            if size >= CHUNK_BYTES // 2 or at == spans[-1][1]:
                yield chunk
                chunk, size = [], 0


def next_piece(corpus: Corpus, start: int, end: int, tokenizer: Tokenizer) -> tuple[str, bool]:
    """The next text to encode, and whether it ends where a token of a single pass would."""
    for size in (CHUNK_BYTES, UNCUT_LIMIT):
        if end - start <= size:
            return corpus.read(start, end), True
        text = corpus.read(start, corpus.character_start(start + size))
        if cut := tokenizer.find_cut(text, len(text)):
            return text[:cut], True
    return text, False


def separator(text: str, tokenizer: Tokenizer) -> list[int]:
    """What keeps a document apart from the next: the end-of-text token, or else a line end."""
    if tokenizer.end_of_text is not None:
        return [tokenizer.end_of_text, *prefix_of(tokenizer)]
    return [] if text.endswith("\n") else continuing(tokenizer).encode("\n")
