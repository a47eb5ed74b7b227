"""A user's notes: keep their index fresh, and find what they say about a question."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from mlxgpt.data import files
from mlxgpt.data.dataset import Inputs
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Notify, counted, first_few
from mlxgpt.paths import path_of
from mlxgpt.retrieval.follow_ups import earlier_terms, points_back
from mlxgpt.retrieval.index import DamagedIndex, Index, OnProgress
from mlxgpt.retrieval.passages import Passage
from mlxgpt.retrieval.search import Hit, search
from mlxgpt.retrieval.terms import Term, terms_of

Source = dict[str, Any]  # `file`, `line` or `page`, `heading` and `text`
Result = TypeVar("Result")

SOURCES = 3
LEAST_COVERAGE = 0.45  # With less of a question in every passage, the notes do not hold its answer.
QUICK_LOOK, LOOK_SPACING = 0.01, 20  # A look at the files that takes more seconds is made rarely.


class Evidence(NamedTuple):
    hits: list[Hit]  # the best first
    is_follow_up: bool = False

    @property
    def may_answer(self) -> bool:
        return any(hit.coverage >= LEAST_COVERAGE for hit in self.hits)

    @property
    def sources(self) -> list[Source]:
        return [source_of(hit.passage) for hit in self.hits]


class IndexedNotes:
    """Any thread may use it."""

    def __init__(self, paths: Inputs, reading: Reading, note: Notify, progress: OnProgress) -> None:
        self._index, self._note, self._lock = Index(paths, reading), note, threading.RLock()
        self._told: set[str] = set()
        self._next_look = 0.0
        left_out = self._repairing(lambda: self._index.update(note, progress))
        if not self._index.size:
            fault = f"There is no text in {first_few(list(map(files.shown, paths)))}."
            raise MlxgptError(" ".join([fault, *left_out, "Give --notes a file that holds some."]))
        read = len(self._index.found) - len(self._index.failed)
        note(f"The notes have {counted(self._index.size, 'passage')} in {counted(read, 'file')}.")
        self._tell(left_out)

    def refresh(self) -> None:
        """Follow the files. So many that this is slow are not looked at before every question."""
        with self._lock:
            if (started := time.monotonic()) >= self._next_look:
                indexing: list[str] = []
                self._tell(self._repairing(lambda: self._index.update(indexing.append)))
                took = time.monotonic() - started
                is_slow = took > QUICK_LOOK and not indexing
                self._next_look = started + LOOK_SPACING * took if is_slow else 0.0

    def evidence(self, question: str, earlier: Sequence[str] = ()) -> Evidence:
        """A question that follows up on others is searched for together with them."""
        self.refresh()
        alone = self.hits(question)
        if not (before := earlier_terms(question, earlier)):
            return Evidence(alone[:SOURCES])
        together = self.hits(question, before)
        if terms_of(question) and not points_back(question):
            # Without a pronoun, earlier questions only decide among the passages that it finds.
            own = {hit.passage: hit for hit in alone if hit.coverage >= LEAST_COVERAGE}
            together = [
                hit._replace(coverage=own[hit.passage].coverage)
                for hit in together
                if hit.passage in own
            ]
        follow_up = Evidence(together[:SOURCES], is_follow_up=True)
        return follow_up if follow_up.may_answer else Evidence(alone[:SOURCES])

    def hits(
        self,
        question: str,
        more: Sequence[Term] = (),
        keep: Callable[[Passage], bool] | None = None,
    ) -> list[Hit]:
        with self._lock:
            return self._repairing(lambda: search(self._index, question, more, keep))

    def require_apart_from(self, questions: Iterable[str]) -> None:
        """Among the notes, a file of questions would give all its answers away."""
        for name in questions:
            if os.fsencode(path_of(name).resolve()) in self._index.found:
                raise MlxgptError(
                    f"{name} is among the notes, so the search would find its own answers. "
                    "Move it, or leave it out of the notes with --exclude."
                )

    def _repairing(self, work: Callable[[], Result]) -> Result:
        try:
            return work()
        except DamagedIndex:
            self._note("The index of the notes was damaged, so it is built again.")
            self._index.update(self._note)
            return work()

    def _tell(self, lines: list[str]) -> None:
        for line in lines:
            if line not in self._told:
                self._told.add(line)
                self._note(line)


def source_of(passage: Passage) -> Source:
    """A web page, a Word file or an EPUB has neither lines nor pages, so its `line` is None."""
    place = {"page": passage.page} if passage.page else {"line": passage.line}
    return {"file": passage.file, **place, "heading": passage.heading, "text": passage.text}
