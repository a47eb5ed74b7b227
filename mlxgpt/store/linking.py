"""Keep a model's files by hard links, which take no room while the originals last."""

import os
import shutil
from pathlib import Path

from mlxgpt.disk import new_directory

BASE = "base"  # in an adapter's checkpoint: the model that it was trained on
SETTINGS_SUFFIXES = (".json", ".jinja", ".txt")


def link_model(source: Path, target: Path) -> None:
    """A checkpoint without its optimiser, or a Hugging Face folder. Another disk gets a copy."""
    with new_directory(target) as staging:
        for path in filter(Path.is_file, source.iterdir()):
            if path.suffix == ".safetensors" and path.stem != "optimizer":
                try:
                    os.link(path.resolve(), staging / path.name)
                except OSError:
                    shutil.copyfile(path, staging / path.name)
            elif path.suffix in SETTINGS_SUFFIXES:  # An editor would change a link too.
                shutil.copyfile(path, staging / path.name)
        if (source / BASE).is_dir() and (source / "checkpoint.json").is_file():
            link_model(source / BASE, staging / BASE)
