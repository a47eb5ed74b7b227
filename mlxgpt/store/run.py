"""A run's folder: its settings, its log, and its checkpoints."""

import fcntl
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from mlxgpt.data.in_memory import TEXTS_FILE
from mlxgpt.details import BaseModel
from mlxgpt.disk import PARTIAL, is_open_as, path_of_open, remove_directory
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays
from mlxgpt.paths import writing
from mlxgpt.records import Damaged, Json, read_record, write_record
from mlxgpt.store.checkpoint import Checkpoint, CheckpointManifest, merit, save_checkpoint
from mlxgpt.store.linking import link_model
from mlxgpt.store.run_log import METRICS, RATES, RunLog
from mlxgpt.tokens.folder import TokensManifest
from tokenizer import Tokenizer

RUNS = Path("runs")
RECORD = "run.json"
RUN_FORMAT = 2  # A reader of format 1 would work out a split of its own.


@dataclass(frozen=True)
class RunRecord:
    id: str  # Checkpoints name their run by it, since the settings may change.
    command: str  # what follows `mlxgpt` to resume it
    settings: Json  # trainer/settings.py gives them their types
    versions: Json = field(default_factory=dict)
    started: str | None = None  # the local date and time


class Run(RunLog):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: int | None = None  # the open folder, while this process trains in it

    @property
    def folder(self) -> Path:
        """Where the run is now. A trainer follows a folder that is renamed or moved."""
        if self._lock is not None and not is_open_as(self._folder, self._lock):
            if not is_open_as(moved := path_of_open(self._lock), self._lock):
                raise MlxgptError(
                    f"{self._folder} was deleted or moved to another disk, so training has "
                    "stopped. If you have a copy, continue it with --resume --out."
                )
            self._folder = moved
        return self._folder

    @classmethod
    def newest(cls, trained: bool = False, made_by: str = "train") -> "Run":
        """The run under ./runs that changed last. `trained` prefers those with a checkpoint."""
        runs = [cls(path.parent) for path in RUNS.glob(f"*/{RECORD}")]
        if not runs:
            raise MlxgptError(
                f"There is no run under ./runs yet. Make one with `mlxgpt {made_by}`, "
                "or name one that is elsewhere."
            )
        return max(runs, key=lambda run: (trained and bool(run.checkpoints()), run.last_change()))

    @classmethod
    def numbered(cls, name: str) -> "Run":
        """A new, empty folder: runs/NAME-1, or the next number that is free."""
        with writing(RUNS):
            RUNS.mkdir(exist_ok=True)
        for number in itertools.count(1):
            with writing(RUNS / f"{name}-{number}"), suppress(FileExistsError):
                (RUNS / f"{name}-{number}").mkdir()
                break
        return cls(RUNS / f"{name}-{number}")

    @property
    def tokens(self) -> Path:
        return self.folder / "tokens"

    @property
    def examples(self) -> Path:
        return self.folder / "examples.jsonl"

    @property
    def split(self) -> Path:
        return self.folder / "split.json"

    @property
    def reference(self) -> Path:
        """Of a run on preferences: how likely the model found each reply before it was tuned."""
        return self.folder / "reference.json"

    @property
    def start(self) -> Path:
        """The checkpoint that fine-tuning began with, which its own run may prune."""
        return self.folder / "start-model"

    @property
    def base(self) -> Path:
        """The frozen model under an adapter, from which each checkpoint links its own."""
        return self.folder / "base-model"

    def keep_models(self, start: Path | None, base: BaseModel | None) -> None:
        frozen = Path(base.name) if base and base.revision is None else None
        for source, target in ((start, self.start), (frozen, self.base)):
            if source and not target.exists():
                with writing(target):
                    link_model(source, target)

    def drop_models(self) -> None:
        for folder in filter(Path.exists, (self.start, self.base)):
            remove_directory(folder)

    @property
    def events(self) -> Path:
        return self.folder / "tensorboard"

    def exists(self) -> bool:
        return (self.folder / RECORD).is_file()

    def last_change(self) -> float:
        paths = (self.folder / RECORD, self.folder / "checkpoints")
        return max(path.stat().st_mtime for path in paths if path.exists())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the run's only trainer. The system frees the lock however the process ends."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MlxgptError(
                    f"Another process is training in {self.folder}. "
                    "Wait for it, or choose another folder with --out."
                ) from None
            for path in self.folder.glob(f"checkpoints/{PARTIAL}*"):
                shutil.rmtree(path, ignore_errors=True)
            # Only files, which were to be run.json: such a folder is another command's work.
            for path in filter(Path.is_file, self.folder.glob(PARTIAL + "[0-9a-f]" * 32)):
                path.unlink()
            self._lock = descriptor
            yield
        finally:
            self._lock = None
            os.close(descriptor)

    def is_locked(self) -> bool:
        """Whether a process is training in it now."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
        return False

    def is_vacant(self) -> bool:
        """Whether a new run may have this folder: it is empty, or its run never took a step."""
        spare = {self.folder / ".DS_Store"}  # Finder's own
        with suppress(MlxgptError):
            self.record()
            spare |= {
                self.folder / RECORD,
                self.tokens,
                self.examples,
                self.split,
                self.start,
                self.base,
                self.reference,
                self.folder / TEXTS_FILE,
            }
            # Scores from before the first step are no work to lose.
            if not any(entry["step"] for entry in self.history()):
                spare |= {self.folder / METRICS, self.events}
        return set(self.folder.iterdir()) <= spare

    def discard(self) -> None:
        """Clear away a run that has no checkpoint. Whole tokens stay: they can take an hour."""
        for name in (METRICS, RATES, TEXTS_FILE):
            (self.folder / name).unlink(missing_ok=True)
        shutil.rmtree(self.events, ignore_errors=True)
        self.drop_models()
        for path in (self.examples, self.split, self.reference):
            path.unlink(missing_ok=True)
        shutil.rmtree(self.folder / "checkpoints", ignore_errors=True)
        if not (self.tokens / TokensManifest.FILE).exists():
            shutil.rmtree(self.tokens, ignore_errors=True)
            (self.folder / RECORD).unlink(missing_ok=True)

    def record(self) -> RunRecord:
        record: RunRecord = read_record(self.folder / RECORD, RunRecord, format=RUN_FORMAT)
        return record

    def write_record(self, record: RunRecord) -> None:
        with writing(self.folder / RECORD):
            write_record(self.folder / RECORD, vars(record), format=RUN_FORMAT)

    def checkpoint_folder(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step-{step}"

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        names = (path.name for path in self.folder.glob("checkpoints/step-*") if path.is_dir())
        steps = [int(name[5:]) for name in names if re.fullmatch(r"step-(0|[1-9][0-9]*)", name)]
        return [self.checkpoint_folder(step) for step in sorted(steps, reverse=True)]

    def scored(self) -> dict[Path, CheckpointManifest]:
        """The checkpoints that have a held-out score, newest first."""
        manifests = {}
        for folder in self.checkpoints():
            with suppress(Damaged):
                manifests[folder] = Checkpoint(folder).manifest
        return {path: found for path, found in manifests.items() if merit(found.scores) is not None}

    def best_first(self) -> list[Path]:
        """The checkpoint to use, and then the others from the newest to the oldest.

        That is the one with the best held-out score. But if it is also the last that was scored,
        and in the midst of a schedule, the score was still improving and the newest is taken.
        """
        scored, folders = self.scored(), self.checkpoints()
        best = best_scored(scored)
        if best and best == next(iter(scored)) and not scored[best].progress.finished:
            return folders
        return sorted(folders, key=lambda folder: folder != best)

    def save(
        self,
        manifest: CheckpointManifest,
        tokenizer: Tokenizer,
        weights: Arrays,
        optimizer: Arrays,
        keep: int = 2,
    ) -> None:
        """Add a checkpoint, and remove those that are no longer needed."""
        target = self.checkpoint_folder(manifest.step)
        if manifest.base and self.base.is_dir():
            manifest = replace(manifest, base=replace(manifest.base, name=str(self.base)))
        try:
            with writing(target, "move the run"):
                if target not in self.checkpoints():
                    save_checkpoint(target, manifest, tokenizer, weights, optimizer)
                self.prune(keep)
        except MlxgptError:
            if target == self.checkpoint_folder(manifest.step):
                raise
            self.save(manifest, tokenizer, weights, optimizer, keep)  # The run was moved meanwhile.

    def prune(self, newest: int = 2) -> None:
        """Keep so many of the newest checkpoints, and the one with the best held-out score."""
        scored = self.scored()
        # The last score is kept too, because it tells whether the loss has begun to rise.
        keep = (best_scored(scored), next(iter(scored), None))
        for folder in self.checkpoints()[newest:]:
            if folder not in keep:
                remove_directory(folder)

    def set_aside_after(self, step: int) -> None:
        """Free the names of checkpoints that could not be resumed, without deleting them."""
        for folder in self.checkpoints():
            if int(folder.name[5:]) > step:
                names = (folder.with_name(f"damaged-{n}-{folder.name}") for n in itertools.count(1))
                folder.rename(next(name for name in names if not name.exists()))


def best_scored(scored: dict[Path, CheckpointManifest]) -> Path | None:
    return max(scored, key=lambda folder: merit(scored[folder].scores) or 0, default=None)
