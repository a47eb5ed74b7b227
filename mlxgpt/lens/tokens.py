"""How a text was split, and the merges that built each of its tokens."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from mlxgpt.errors import MlxgptError
from mlxgpt.lens.labels import TokenLabels
from tokenizer.decoding import SPACE_SIGN
from tokenizer.errors import utf8


def describe_token(labels: TokenLabels, ids: Sequence[int], position: int) -> dict[str, Any]:
    """Its merges come in the order learned. `start` and `end` count the token's own bytes."""
    tokenizer = labels.tokenizer
    piece, before, after = labels.surrounded(ids, position)

    def label_bytes(start: int, end: int) -> str:
        return labels.label_bytes(piece[start:end], before + piece[:start], piece[end:] + after)

    merges: list[dict[str, Any]] = []
    unopened = [(ids[position], 0, len(piece))]
    while unopened:  # not by recursion: a token may be thousands of merges deep
        token, start, end = unopened.pop()
        if parts := tokenizer.parts(token):
            seam = start + len(tokenizer.token_bytes(parts[0]))
            unopened += [(parts[0], start, seam), (parts[1], seam, end)]
            named = {
                "label": label_bytes(start, end),
                "parts": [label_bytes(start, seam), label_bytes(seam, end)],
            }
            merges.append({"id": token, **named, "start": start, "end": end})
    merges.sort(key=lambda merge: (merge["id"], merge["start"]))
    label = label_bytes(0, len(piece))
    return {"id": ids[position], "label": label, "bytes": list(piece), "merges": merges}


def position_of(word: str, labels: TokenLabels, ids: Sequence[int]) -> int:
    """The token in which the word's last occurrence ends: only that one has seen all of it."""
    text, wanted = labels.bytes_of(ids), re.escape(utf8(word.replace(SPACE_SIGN, " ")))
    # "he" in "he saw the hen" is the first word. Only if none stands alone will any letters do.
    found = [*re.finditer(rb"(?<!\w)%b(?!\w)" % wanted, text)] or [*re.finditer(wanted, text)]
    if not (found and word):
        ending = text.decode(errors="ignore")[-80:]
        raise MlxgptError(f"{word!r} is not in {ending!r}. Give a word of every prompt.")
    ends = accumulate(len(labels.tokenizer.token_bytes(token)) for token in ids)
    return next(position for position, end in enumerate(ends) if end >= found[-1].end())
