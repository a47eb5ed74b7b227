"""The command that adds an optional package to this installation of mlxgpt."""

import importlib
import json
import shlex
import sys
from importlib import metadata
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

from mlxgpt.errors import MlxgptError

PACKAGES = {
    "hub": "huggingface_hub>=1.24 tokenizers",
    "gguf": "gguf",
    "sentencepiece": "sentencepiece protobuf",
    "plot": "matplotlib",
    "tensorboard": "tensorboardX",
    "schema": "llguidance",
    "documents": "lxml pyarrow pypdfium2 pysubs2 python-calamine striprtf trafilatura webvtt-py"
    + (" backports.zstd" if sys.version_info < (3, 14) else ""),
}
BESIDE_THE_PACKAGE = Path(__file__).resolve().parents[1]


def needing(module: str, extra: str, what: str) -> ModuleType:
    """Import a module that an extra installs, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MlxgptError(f"{what} needs a package. Run: {install_line(extra)}") from None


def install_line(extra: str) -> str:
    """Never `pip install mlxgpt[...]`: whatever has that name on PyPI is not this project."""
    if is_project(BESIDE_THE_PACKAGE):
        wanted = ["-e", f"{BESIDE_THE_PACKAGE}[{extra}]"]
    elif (source := installed_from()) and is_project(source):
        wanted = [f"{source}[{extra}]"]
    else:
        wanted = PACKAGES[extra].split()
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])


def is_project(folder: Path) -> bool:
    return (folder / "pyproject.toml").is_file() and (folder / "mlxgpt").is_dir()


def installed_from() -> Path | None:
    """The folder that pip was given, as it recorded it (PEP 610)."""
    for found in metadata.distributions(name="mlxgpt"):
        url = json.loads(found.read_text("direct_url.json") or "{}").get("url", "")
        if url.startswith("file://"):
            return Path(unquote(url.removeprefix("file://")))
    return None
