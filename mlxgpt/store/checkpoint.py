"""A checkpoint: one folder, never changed, with all that is needed to sample or to resume."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.sizes import count_parameters
from mlxgpt.store.files import (
    Damaged,
    has_fields,
    is_number,
    publish_directory,
    read_record,
    reading,
    write_record,
)
from tokenizer import Tokenizer

MANIFEST, TOKENIZER = "checkpoint.json", "tokenizer.json"
WEIGHTS, OPTIMIZER = "model.safetensors", "optimizer.safetensors"
Arrays = dict[str, mx.array]


@dataclass(frozen=True)
class Manifest:
    """What a checkpoint says of itself."""

    config: ModelConfig
    step: int
    scores: dict[str, float]  # on held-out data; empty if the model was not scored at this step
    details: dict[str, Any]  # how to use the model, such as the names of its labels
    progress: dict[str, Any]  # what resuming needs besides the step and the optimiser


def save_checkpoint(
    folder: Path,
    manifest: Manifest,
    tokenizer: Tokenizer,
    weights: dict[str, mx.array],
    optimizer: dict[str, mx.array],
) -> None:
    folder.parent.mkdir(exist_ok=True)
    with publish_directory(folder) as staging:
        for name, arrays in ((WEIGHTS, weights), (OPTIMIZER, optimizer)):
            with (staging / name).open("wb") as file:  # Given a path, MLX hides why a write failed.
                mx.save_safetensors(file, arrays)
        tokenizer.save(staging / TOKENIZER)
        files = {name: describe(staging / name) for name in (WEIGHTS, OPTIMIZER, TOKENIZER)}
        write_record(staging / MANIFEST, asdict(manifest) | {"files": files})


def describe(path: Path) -> dict[str, Any]:
    with reading(path) as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return {"bytes": file.tell(), "sha256": digest}


def details_fit(details: dict[str, Any], config: ModelConfig) -> bool:
    optional: dict[str, Any] = {"start": 0, "prompt_end": ""}
    if not config.classes:
        optional |= {"context": 1, "labels": []}
    given = optional | details
    return (
        has_fields(given, start=int, prompt_end=str, context=int, labels=list)
        and 0 <= given["start"] < config.vocab_size
        and 1 <= given["context"] <= config.context
        and [type(label) for label in given["labels"]] == [str] * config.classes
    )


class Checkpoint:
    """Opening one reads its manifest. Each other file is verified when it is asked for."""

    def __init__(self, folder: Path) -> None:
        path = folder / MANIFEST
        fields = {"scores": dict, "details": dict, "progress": dict}
        record = read_record(path, config=dict, step=int, files=dict, **fields)
        try:
            config = ModelConfig(**record["config"])
        except (TypeError, MlxgptError) as error:
            raise Damaged(f"{path} describes a model that this mlxgpt cannot build.") from error
        self.folder, self.files = folder, record["files"]
        self.manifest = Manifest(config, record["step"], **{name: record[name] for name in fields})
        if not self.makes_sense():
            raise Damaged(f"{path} is damaged or was edited.")

    def makes_sense(self) -> bool:
        """Anyone can make a checksum, so a manifest from elsewhere is not taken at its word."""
        manifest = self.manifest
        return (
            manifest.step >= 0
            and all(map(is_number, manifest.scores.values()))
            and details_fit(manifest.details, manifest.config)
            and all(has_fields(entry, bytes=int, sha256=str) for entry in self.files.values())
            and self.files.keys() >= {WEIGHTS, TOKENIZER}
            # So no model is ever built that is far larger than the file that is to fill it.
            and count_parameters(manifest.config) <= self.files[WEIGHTS]["bytes"]
        )

    def verified(self, name: str) -> Path:
        path = self.folder / name
        if not describe(path).items() <= self.files.get(name, {}).items():
            raise Damaged(f"{path} is damaged, or was edited or swapped.")
        return path

    def arrays(self, name: str) -> dict[str, mx.array]:
        """The contents of WEIGHTS or OPTIMIZER."""
        path = self.verified(name)
        try:
            arrays: dict[str, mx.array] = mx.load(str(path))  # type: ignore[assignment]
            mx.eval(arrays)  # MLX reads lazily, and a trainer may soon prune the file.
        except (RuntimeError, ValueError) as error:
            raise Damaged(f"{path} cannot be read: {error}") from error
        return arrays

    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.verified(TOKENIZER))
