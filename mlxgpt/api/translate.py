"""Translate sentences with a trained translator, and see where it looked."""

from collections.abc import Iterable
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from mlxgpt.arguments import checked
from mlxgpt.backend.forms import as_written
from mlxgpt.bounds import require
from mlxgpt.data import files, rows
from mlxgpt.data.collector import Wanted
from mlxgpt.data.dataset import read_table
from mlxgpt.data.examples import Kind
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.beam_search import beam_search
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify
from mlxgpt.model.translator import Translator
from mlxgpt.tokens.batches import padded, scoring_groups
from mlxgpt.tokens.translations import start_and_end

WIDEST_BEAM = 100
BATCH_TOKENS = 8192  # of source, counted once for each beam


@dataclass(frozen=True)
class Translation:
    source: str
    source_ids: list[int]
    text: str
    ids: list[int]


@checked
def translate(
    model: LanguageModel | Name, sentences: str | Iterable[str], *, beam: int = 4
) -> list[str]:
    """One line for each sentence, and a blank for a blank. A beam of 1 is greedy."""
    sentences = [sentences] if isinstance(sentences, str) else sentences
    model = loaded(model, made_by="translate train")
    return [translation.text for translation in translations(model, sentences, beam)]


def translator_of(model: LanguageModel) -> Translator:
    if not isinstance(model.network, Translator):
        raise MlxgptError(
            f"{model.name} is not a translator: it continues text. Name one "
            "with --model, or make one with `mlxgpt translate train PAIRS`."
        )
    return model.network


def translations(model: LanguageModel, sentences: Iterable[str], beam: int) -> list[Translation]:
    network, tokenizer, context = translator_of(model), model.tokenizer, model.config.context
    require("beam", beam, 1, WIDEST_BEAM)
    sentences = [sentence.strip() for sentence in sentences]
    sources = [tokenizer.encode(sentence) for sentence in sentences]
    lengths = [len(ids) for ids in sources]
    if (longest := max(lengths, default=0)) > context:
        raise MlxgptError(
            f"Sentence {lengths.index(longest) + 1:,} has {longest:,} tokens, and this model reads "
            f"{context:,} at most. Split it, and give one sentence on each line."
        )
    written: dict[int, list[int]] = {}
    for group in scoring_groups(lengths, max(BATCH_TOKENS // (beam * longest or 1), 1)):
        if rows := [row for row in group if sources[row]]:
            ids = mx.array(padded([sources[row] for row in rows], context, fill=-1))
            found = beam_search(
                network, mx.maximum(ids, 0), ids >= 0, *start_and_end(tokenizer), beam
            )
            written.update(zip(rows, found, strict=True))
    targets = [written.get(row, []) for row in range(len(sources))]
    # A line end within one translation would put all later ones beside the wrong source.
    texts = [" ".join(tokenizer.decode(ids).splitlines()).strip() for ids in targets]
    return list(map(Translation, sentences, sources, texts, targets))


def source_attention(model: LanguageModel, translation: Translation) -> np.ndarray:
    """(T, S): where the last block looked as it wrote each token, averaged over its heads."""
    if not translation.ids:
        return np.zeros((0, 0))
    seen: dict[str, mx.array] = {}
    source = mx.array([translation.source_ids])
    inputs = mx.array([[start_and_end(model.tokenizer)[0], *translation.ids[:-1]]])
    with as_written():
        translator_of(model)(source, source >= 0, inputs, seen.setdefault)
    probs = seen[f"decoder.{model.config.layers - 1}.cross.attention"]
    return np.array(probs[0].astype(mx.float32).mean(axis=0))


def read_sources(file: str, encoding: str, note: Notify) -> list[str]:
    """Sentences to translate: a table's sources, or else every line, blank ones too."""
    if files.suffix_of(file) in rows.SUFFIXES:
        wanted = Wanted((Kind.PROMPT,), Kind.TRANSLATION)
        return [row.prompt for row in read_table([file], Reading(encoding), wanted, note).rows]
    with files.open_text(file, encoding) as text:
        return list(files.lines_of(text, files.shown(file)))
