"""A checkpoint: one folder, never changed, with all that is needed to sample or to resume."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.details import BaseModel, ModelDetails
from mlxgpt.disk import new_directory
from mlxgpt.errors import MlxgptError
from mlxgpt.mixing import Mixing
from mlxgpt.model.base import Arrays
from mlxgpt.records import Damaged, Json, Manifest, describe_file, from_json, read_record
from mlxgpt.sizes import count_trainable
from mlxgpt.store.linking import BASE, link_model
from mlxgpt.tokens.foreign import open_tokenizer
from tokenizer import Tokenizer

WEIGHTS, OPTIMIZER, TOKENIZER = "model.safetensors", "optimizer.safetensors", "tokenizer.json"


@dataclass
class Progress:
    """What resuming needs besides the step, the weights and the optimiser."""

    seconds: float = 0.0  # spent so far, over all sessions
    preparation: float = 0.0  # of those, up to the first step's end; a timed schedule starts there
    tokens_seen: int = 0
    initial_loss: float | None = None
    warm_from: int = 0  # the step at which the latest warm-up began
    finished: bool = False
    run: str = ""  # its id
    length: tuple[float | None, ...] = ()  # the steps and the minutes that were asked for
    initial_scores: dict[str, float] | None = None  # held out, before any fine-tuning


@dataclass(frozen=True)
class FileEntry:
    bytes: int
    sha256: str


@dataclass(frozen=True)
class CheckpointManifest(Manifest):
    FILE = "checkpoint.json"

    config: ModelConfig
    step: int
    scores: dict[str, float]  # on held-out data; empty if the model was not scored at this step
    details: ModelDetails
    progress: Progress
    files: dict[str, FileEntry] = field(default_factory=dict)
    base: BaseModel | None = None  # With one, WEIGHTS holds an adapter alone.

    def entry(self, name: str) -> Json:
        return vars(self.files.get(name, FileEntry(-1, "")))


def save_checkpoint(
    folder: Path,
    manifest: CheckpointManifest,
    tokenizer: Tokenizer,
    weights: Arrays,
    optimizer: Arrays,
) -> None:
    folder.parent.mkdir(exist_ok=True)
    with new_directory(folder) as staging:
        if (base := manifest.base) and base.revision is None:
            link_model(Path(base.name), staging / BASE)
            base = replace(base, name=BASE, relative=BASE)
        for name, arrays in ((WEIGHTS, weights), (OPTIMIZER, optimizer)):
            with (staging / name).open("wb") as file:  # Given a path, MLX hides why a write failed.
                mx.save_safetensors(file, arrays)
        tokenizer.save(staging / TOKENIZER)
        names = (WEIGHTS, OPTIMIZER, TOKENIZER)
        files = {name: FileEntry(**describe_file(staging / name)) for name in names}
        replace(manifest, files=files, base=base).write(staging)


class Checkpoint:
    """Opening one reads its manifest. Each other file is verified when it is asked for."""

    def __init__(self, folder: Path) -> None:
        path = folder / CheckpointManifest.FILE
        record = read_record(path, Json)
        try:
            # Here an unknown key would mean another model.
            ModelConfig(**(config := record.get("config")) | mixing_in(config))
        except (TypeError, MlxgptError) as error:
            raise Damaged(f"{path} describes a model that this mlxgpt cannot build.") from error
        self.folder = folder
        with suppress(TypeError, MlxgptError):
            self.manifest: CheckpointManifest = from_json(CheckpointManifest, record)
            if self.is_consistent():
                return
        raise Damaged(f"{path} is damaged or was edited.")

    def is_consistent(self) -> bool:
        """Anyone can compute a checksum, so the values are checked too."""
        manifest = self.manifest
        return (
            manifest.step >= 0
            and not manifest.details.misfits(manifest.config)
            and manifest.files.keys() >= {WEIGHTS, TOKENIZER}
            and bool(manifest.base) == bool(manifest.config.lora)
            # So that no model is built that is far larger than the file that is to fill it.
            and count_trainable(manifest.config) <= manifest.files[WEIGHTS].bytes
        )

    @property
    def base(self) -> BaseModel | None:
        """With the path that its folder has now. Format 1 stored an absolute one too."""
        base = self.manifest.base
        if (
            base is None
            or base.relative is None
            or (Path(base.name).is_absolute() and Path(base.name).is_dir())
        ):
            return base
        return replace(base, name=os.path.normpath(self.folder.resolve() / base.relative))

    def verified(self, name: str) -> Path:
        return self.manifest.verified(self.folder / name)

    def arrays(self, name: str) -> Arrays:
        """The contents of WEIGHTS or OPTIMIZER."""
        path = self.verified(name)
        try:
            arrays: Arrays = mx.load(str(path))  # type: ignore[assignment]
            mx.eval(arrays)  # MLX reads lazily, and a trainer may soon prune the file.
        except (RuntimeError, ValueError) as error:
            raise Damaged(f"{path} cannot be read: {error}") from error
        return arrays

    def tokenizer(self) -> Tokenizer:
        return open_tokenizer(self.verified(TOKENIZER))


def merit(scores: Mapping[str, float | None]) -> float | None:
    """Higher is better: minus the held-out loss, or else the held-out reward, if there is one."""
    return scores.get("reward") if (loss := scores.get("loss")) is None else -loss


def mixing_in(config: Json) -> Json:
    return {"mixing": Mixing(**config["mixing"])} if "mixing" in config else {}
