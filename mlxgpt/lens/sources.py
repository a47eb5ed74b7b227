"""An index of a training text, to find the longest passages that another text shares with it.

Every fourth position is filed under a hash of the 12 bytes that start there. So a shared passage of
15 bytes or more has one of those anchors in it, and is found by growing that in both directions.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mlxgpt.records import Json

ANCHOR, STEP = 12, 4  # bytes
SHORTEST = ANCHOR + STEP - 1
SEGMENT = 1 << 25  # bytes of text whose anchors are sorted together
MOST_PLACES = 1000  # that are tried for one anchor in one segment
BETWEEN = b"\xff"  # ends a document. UTF-8 never has this byte, so no passage crosses it.
# A passage starts with a document or a word if one begins soon, and ends with its document.
PASSAGE = re.compile(rb"(?:[^\xff]{0,24}\xff+|[^\s\xff]{0,24}(?:\n|(?= )))?([^\xff]+)")
TEXT, ANCHORS, PLACES, FILES = "text.bin", "anchors.bin", "places.bin", "files.json"
MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


class Piece(NamedTuple):
    """A stretch of training text, and where it starts in its file."""

    text: str
    file: str | None = None
    unit: str = ""  # of `place`: line, row, page, or nothing
    place: int = 0
    continues: bool = False  # the piece before it, in the same document


def hashes(data: np.ndarray, step: int) -> np.ndarray:
    """Of the anchor at every `step`-th byte, each in the upper half of 64 bits."""
    count = max((len(data) - ANCHOR) // step + 1, 0)
    words = np.ndarray((count, 3), "<u4", data, strides=(step, 4))
    return np.asarray(sum(words[:, n] * MULTIPLIERS[n] for n in range(3)) >> 32 << 32)


def write_index(folder: Path, pieces: Iterable[Piece]) -> None:
    files: dict[tuple[str | None, str], int] = {}
    with (folder / TEXT).open("wb") as text, (folder / PLACES).open("wb") as places:
        for piece in pieces:
            text.write(b"" if piece.continues else BETWEEN)
            file = files.setdefault((piece.file, piece.unit), len(files))
            places.write(np.array([text.tell(), file, piece.place], "<i8").tobytes())
            text.write(piece.text.encode())
        text.write(BETWEEN * ANCHOR)
    (folder / FILES).write_text(json.dumps(list(files)))
    with (folder / TEXT).open("rb") as text, (folder / ANCHORS).open("wb") as anchors:
        for start in range(0, (folder / TEXT).stat().st_size, SEGMENT):
            text.seek(start)
            found = hashes(np.frombuffer(text.read(SEGMENT + ANCHOR - STEP), np.uint8), STEP)
            np.sort(found | np.arange(len(found), dtype=np.uint64)).astype("<u8").tofile(anchors)


class SourceIndex:
    def __init__(self, folder: Path) -> None:
        self.text = np.asarray(np.memmap(folder / TEXT, np.uint8, "r"))
        self.anchors = np.asarray(np.memmap(folder / ANCHORS, "<u8", "r"))
        self.places = np.memmap(folder / PLACES, "<i8", "r").reshape(-1, 3)
        self.files = json.loads((folder / FILES).read_bytes())

    def matches(self, text: str, count: int) -> list[Json]:
        """The longest first. One that lies mostly within longer ones is left out."""
        query = np.frombuffer(text.encode(), np.uint8)
        found, covered = list[Json](), np.zeros(len(query), bool)
        for start, stop, shift in sorted(self.shared(query), key=lambda s: (s[0] - s[1], s)):
            if len(found) < count and covered[start:stop].mean() <= 0.5:
                covered[start:stop] = True
                before, own = (
                    query[a:b].tobytes().decode() for a, b in ((0, start), (start, stop))
                )
                found.append(self.citation(start + shift) | {"text": own, "start": len(before)})
        return found

    def shared(self, query: np.ndarray) -> Iterator[tuple[int, int, int]]:
        """Stretches of whole characters, each with how much further on it stands in the text."""
        offsets, shifts = self.candidates(query)
        order = np.lexsort((offsets, shifts))
        offsets, shifts = offsets[order], shifts[order]
        # Anchors that follow each other in both texts belong to one passage, so the first will do.
        first = (np.diff(shifts, prepend=shifts[:1] - 1) != 0) | (
            np.diff(offsets, prepend=0) != STEP
        )
        starts, shifts = offsets[first], shifts[first]
        padded = np.append(query, 0xFE)  # which no text has. It also stands at index -1.
        stops = self.grown(padded, starts, shifts, 1)
        starts = self.grown(padded, starts - 1, shifts, -1) + 1
        boundaries = np.flatnonzero(padded & 0xC0 != 0x80)  # where characters begin
        long = stops - starts >= SHORTEST
        starts = boundaries[np.searchsorted(boundaries, starts[long])]
        stops = boundaries[np.searchsorted(boundaries, stops[long], side="right") - 1]
        _, distinct = np.unique(starts * len(padded) + stops, return_index=True)
        yield from np.stack([starts, stops, shifts[long]], axis=1)[distinct].tolist()

    def candidates(self, query: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Offsets in the query, and how much further on an anchor with the same hash stands."""
        wanted, size = hashes(query, 1), SEGMENT // STEP
        offsets, positions = [], []
        for start in range(0, len(self.anchors), size):
            segment = self.anchors[start : start + size]
            low = np.searchsorted(segment, wanted)
            counts = np.minimum(np.searchsorted(segment, wanted | 0xFFFFFFFF) - low, MOST_PLACES)
            offsets.append(own := np.repeat(np.arange(len(wanted)), counts))
            entries = segment[low[own] + np.arange(len(own)) - (np.cumsum(counts) - counts)[own]]
            positions.append(STEP * (start + (entries & 0xFFFFFFFF).astype(np.int64)))
        return np.concatenate(offsets), np.concatenate(positions) - np.concatenate(offsets)

    def grown(self, query: np.ndarray, at: np.ndarray, shifts: np.ndarray, way: int) -> np.ndarray:
        """From each offset, the first in this direction at which the two texts differ."""
        at, going = at.copy(), np.arange(len(at))
        while len(going := going[query[at[going]] == self.text[at[going] + shifts[going]]]):
            at[going] += way
        return at

    def passages(self, count: int, size: int) -> Iterator[tuple[int, str]]:
        """About `count` stretches of up to `size` bytes, evenly spread, each with its position."""
        gap = max(len(self.text) // count, size)
        for start in range(0, len(self.text), gap):
            found = PASSAGE.search(self.text[start : start + size].tobytes())
            if found and (text := found[1].decode(errors="ignore")).strip():
                yield start + found.start(1), text

    def citation(self, position: int) -> Json:
        piece = bisect_right(self.places[:, 0], position) - 1
        start, number, place = self.places[piece].tolist()
        file, unit = self.files[number]
        if unit == "line":
            place += int(np.count_nonzero(self.text[start:position] == ord("\n")))
        line = place if unit in ("line", "row") else None
        return {"file": file, "line": line} | ({"page": place} if unit == "page" else {})
