"""The record of what reading left out or changed."""

from collections import defaultdict

from mlxgpt.messages import counted, first_few

NAMES_SHOWN = 20  # of documents and private files, where each name matters to the user


class ReadingLog:
    def __init__(self) -> None:
        self.skipped: defaultdict[str, list[str]] = defaultdict(list)  # names, by kind
        self.remedies: dict[str, str] = {}
        self.remarks: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)

    def skip(self, kind: str, name: str, remedy: str = "") -> None:
        self.skipped[kind].append(name)
        self.remedies.setdefault(kind, remedy)

    def remark(self, before: str, name: str, after: str) -> None:
        """A sentence about a file. Files with the same sentence share one line."""
        self.remarks[before, after][name] = None

    def lines(self) -> list[str]:
        lines = []
        for kind, names in self.skipped.items():
            few = first_few(names, NAMES_SHOWN if "document" in kind or "private" in kind else 3)
            lines.append(f"Skipped {counted(len(names), kind)} ({few}). {self.remedies[kind]}")
        lines += [f"{a}{first_few(list(names))}{b}" for (a, b), names in self.remarks.items()]
        return [line.strip() for line in lines]
