"""The terms that a text is found by: stemmed words, and pairs of characters where none are spaced.

SQLite's tokenizer folds case and accents, and stems English. It knows no Japanese, so such text is
spaced out first.
"""

import operator
import re
import sqlite3
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

from mlxgpt.retrieval.passages import WRAPPED

TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
KANJI, HIRAGANA = "々\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f", "ぁ-ゖ"
# With katakana, Hangul, Thai, Lao and Khmer.
UNSPACED_RUN = re.compile(f"[{KANJI}{HIRAGANA}ァ-ヺー가-힣\u0e01-\u0eff\u1780-\u17d3]+")
ONE_KANJI, ONE_HIRAGANA = re.compile(f"[{KANJI}]"), re.compile(f"[{HIRAGANA}]")
WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u2010-\u2027\u3000-\u3004\u3008-\u3020・]+")
COMMON_WORDS = frozenset(
    """a about also am an and any are as at be been being but by can could did do does doing for
    from had has have he her here hers him his how i if in into is it its many may me might much
    must my of on or our out please s shall she should so some t tell than that the their them
    then there these they this those to up us was we were what when where which who whom whose why
    will with would you your""".split()  # noqa: SIM905
)
# What makes a Japanese sentence a question, and says nothing of its subject.
ASKING = re.compile(
    "を?教えて(ください|下さい)?|について|(でしょう|です|ます|ました|でした)か|何と[い言]う|でしょう"
    "|どのよう[なに]|ど[これちん][らな]?|いくつ|いくら|いつ|なに|なぜ|だれ|[何誰]"
)
# Words that a question often has and its answer's passage lacks.
LIGHT_WORDS = frozenset(
    """allowed call called find get give go happen happened happens kind know known long make name
    need often one sort take thing type use used want way""".split()  # noqa: SIM905
)
LIGHT_WEIGHT = 0.3  # of those, and of a pair with hiragana, which is mostly grammar
MOST_TERMS = 64  # of a question


class Term(NamedTuple):
    word: str  # as it was asked
    stem: str  # as the index has it
    weight: float


def spaced(text: str) -> str:
    """As it is indexed. A kanji may be a word, so each is a term beside the pairs."""
    if text.isascii():
        return text
    return UNSPACED_RUN.sub(pairs_in, unicodedata.normalize("NFKC", WRAPPED.sub("", text)))


def pairs_in(found: re.Match[str]) -> str:
    run = found[0]
    return f" {' '.join([*map(operator.add, run, run[1:]), *ONE_KANJI.findall(run)] or run)} "


def terms_of(question: str) -> list[Term]:
    """In order, and each once. A common word with a capital, such as May or IT, is a name."""
    text = question.encode(errors="replace").decode()  # SQLite refuses a lone surrogate.
    words = [
        word
        for place, word in enumerate(WORD.findall(spaced(ASKING.sub(" ", text))))
        if word.lower() not in COMMON_WORDS or (word[1:] and word[0 if place else 1].isupper())
    ]
    words = list(dict.fromkeys(words))[: 4 * MOST_TERMS]
    terms: dict[str, Term] = {}
    for word, stems in zip(words, stems_in(words), strict=True):
        weight = LIGHT_WEIGHT if ONE_HIRAGANA.search(word) or word.lower() in LIGHT_WORDS else 1.0
        if len(stems) == 1:
            terms.setdefault(stem := next(iter(stems.values())), Term(word, stem, weight))
    return list(terms.values())


def stems_in(texts: Sequence[str], wanted: Collection[str] = ()) -> list[dict[int, str]]:
    """For each text that is `spaced`, its stems by their places: all, or the `wanted` ones."""
    found: list[dict[int, str]] = [{} for _ in texts]
    with closing(sqlite3.connect(":memory:")) as scratch:
        scratch.execute(f'CREATE VIRTUAL TABLE texts USING fts5(text, tokenize="{TOKENIZER}")')
        scratch.execute("CREATE VIRTUAL TABLE stems USING fts5vocab(texts, instance)")
        scratch.executemany("INSERT INTO texts(rowid, text) VALUES (?, ?)", enumerate(texts))
        only = f" WHERE term IN ({', '.join('?' * len(wanted))})" if wanted else ""
        for stem, text, place in scratch.execute(
            f"SELECT term, doc, offset FROM stems{only}", list(wanted)
        ):
            found[text][place] = stem
    return found


def query_for(terms: Iterable[Term], joined_by: str) -> str:
    """Each word is quoted, so that none is taken for FTS5's syntax."""
    return f" {joined_by} ".join('"' + term.word.replace('"', '""') + '"' for term in terms)
