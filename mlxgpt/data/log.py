"""The record of what reading left out or changed."""

from collections import defaultdict

from mlxgpt.messages import Caution, counted, first_few

NAMES_SHOWN = 20  # of documents and private files, where each name matters to the user
EXPECTED = ("hidden", "excluded", "empty", "mlxgpt")  # To skip any other kind is a warning.


class ReadingLog:
    def __init__(self) -> None:
        self.skipped: defaultdict[str, list[str]] = defaultdict(list)  # names, by kind
        self.warnings: set[tuple[str, str]] = set()  # those of the remarks that are
        self.remedies: dict[str, str] = {}
        self.remarks: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)

    def skip(self, kind: str, name: str, remedy: str = "") -> None:
        self.skipped[kind].append(name)
        self.remedies.setdefault(kind, remedy)

    def remark(self, before: str, name: str, after: str) -> None:
        """A sentence about a file. Files with the same sentence share one line."""
        self.remarks[before, after][name] = None

    def warn(self, before: str, name: str = "", after: str = "") -> None:
        self.remark(before, name, after)
        self.warnings.add((before, after))

    def lines(self) -> list[str]:
        lines = []
        for kind, names in self.skipped.items():
            few = first_few(names, NAMES_SHOWN if "document" in kind or "private" in kind else 3)
            line = f"Skipped {counted(len(names), kind)} ({few}). {self.remedies[kind]}".strip()
            lines.append(line if kind.startswith(EXPECTED) else Caution(line))
        for (before, after), about in self.remarks.items():
            line = before + first_few(list(about)) + after
            lines.append(Caution(line) if (before, after) in self.warnings else line)
        return lines
