"""What a run writes as it goes, beside its checkpoints: its log and its learning rates."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

METRICS, RATES = "metrics.jsonl", "rates.bin"


class RunLog(ABC):
    @property
    @abstractmethod
    def folder(self) -> Path: ...

    def log(self, entry: dict[str, Any]) -> None:
        """Add a line to the log. Nothing depends on it, so a failed write is ignored."""
        with suppress(OSError), (self.folder / METRICS).open("a+b") as file:
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(b"\n" * torn + json.dumps(entry).encode() + b"\n")

    def rates(self) -> np.ndarray:
        """The learning rate of each step so far."""
        path = self.folder / RATES
        return np.fromfile(path, "<f8") if path.is_file() else np.zeros(0)

    def log_rates(self, first_step: int, rates: Sequence[float]) -> None:
        """Only an exact repeat depends on them, so a failed write is ignored."""
        with suppress(OSError):
            (self.folder / RATES).touch()
            with (self.folder / RATES).open("r+b") as file:
                file.seek(8 * first_step)
                file.write(np.array(rates, "<f8").tobytes())

    def log_resume(self, step: int) -> None:
        """Mark what the log holds of later steps as undone."""
        if (self.folder / METRICS).exists():
            self.log({"step": step, "resumed": True})

    def history(self) -> list[dict[str, Any]]:
        """The log's entries, without any line that a crash tore or step that a resume redid."""
        entries: list[dict[str, Any]] = []
        with suppress(FileNotFoundError), (self.folder / METRICS).open("rb") as lines:
            for line in lines:
                with suppress(ValueError, RecursionError):
                    entry = json.loads(line)
                    if isinstance(entry, dict) and type(entry.get("step")) is int:
                        while entries and entries[-1]["step"] > entry["step"]:
                            entries.pop()
                        if "resumed" not in entry:
                            entries.append(entry)
        return entries
