"""Our names for a table's columns: from its own, or from --columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mlxgpt.errors import MlxgptError

UNUSED = "_"
OTHER_NAMES = {
    "text": "sentence",
    "completion": "response",
    "source": "src",
    "target": "tgt",
    "messages": "conversations conversation chat_messages",
    "system": "system_prompt",
    "reasoning": "reasoning_content thinking rationale cot complex_cot",
    "label": "kto_tag",
    "chosen": "chosen_response response_chosen preferred_output",
    "rejected": "rejected_response response_rejected non_preferred_output",
}
ALIASES = {other: name for name, others in OTHER_NAMES.items() for other in others.split()}


def plain_name(name: str) -> str:
    """A field's or column's name, without the differences that its author did not mean."""
    return "_".join(name.casefold().replace("-", " ").split())


def column_names(header: Iterable[str]) -> list[str]:
    names = [plain_name(cell) for cell in header]
    taken = set(names)
    return [name if ALIASES.get(name, name) in taken else ALIASES[name] for name in names]


@dataclass(frozen=True)
class Naming:
    """What --columns says: a name for every column in order, or new names for some."""

    by_place: tuple[str, ...]
    by_name: dict[str, str]  # from a name in the file to ours

    @classmethod
    def parse(cls, text: str) -> "Naming":
        parts = [part.partition("=") for part in text.split(",")] if text else []
        ours = column_names(part[0].strip() or UNUSED for part in parts)
        renamed = {plain_name(part[2]): new for new, part in zip(ours, parts, strict=True)}
        if not any(equals for _, equals, _ in parts):
            return cls(tuple(ours), {})
        if "" in renamed:
            raise MlxgptError(
                "--columns names every column in order, as in _,label,text, or gives some new "
                "names, as in label=stars,text=review. Use one way or the other."
            )
        return cls((), renamed)

    @property
    def given(self) -> set[str]:
        return {*self.by_place, *self.by_name.values()} - {UNUSED}

    def names(self, header: Sequence[str]) -> list[str]:
        """Ours, for the cells of a header or the keys of JSON."""
        if self.by_place:
            return [*self.by_place, *[UNUSED] * len(header)][: len(header)]
        usual = (UNUSED if name in self.given else name for name in column_names(header))
        return [
            self.by_name.get(plain_name(cell), n) for cell, n in zip(header, usual, strict=True)
        ]

    def late_name(self, key: str) -> str:
        """For a field that the first rows do not have."""
        return UNUSED if self.by_place else self.names([key])[0]
