"""Find the folder that a name stands for: one on this disk, or a model's on Hugging Face's hub."""

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mlxgpt.convert.hf_config import CONFIG, GENERATION_CONFIG
from mlxgpt.convert.hf_folder import read_all_but_weights
from mlxgpt.convert.hf_tokenizer import (
    MERGES,
    SENTENCEPIECE_MODEL,
    TOKENIZER_FILES,
    VOCAB,
    has_tokenizer,
)
from mlxgpt.convert.hf_weights import LABEL_HEAD, weight_files
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import install_line
from mlxgpt.paths import model_name, path_of

PART = r"\w+(?:[.-]\w+)*"
HUB_NAME = re.compile(rf"({PART})/{PART}", re.ASCII)
SMALL_FILES = [CONFIG, GENERATION_CONFIG, *TOKENIZER_FILES, LABEL_HEAD]
WEIGHT_FILES = ["model.safetensors*", "model-*-of-*.safetensors"]
KINDS = (
    "--model takes a run, a checkpoint, a Hugging Face folder, "
    "or a hub name with its owner, such as HuggingFaceTB/SmolLM2-135M."
)


@contextmanager
def model_folder(name: str, weights: bool = True, revision: str | None = None) -> Iterator[Path]:
    """A folder with the model's settings and tokenizer and, if asked for, its weights.

    Errors about its files call it by the name that was given, not by its place in the cache.
    """
    folder = find_folder(name, revision)
    cached = folder != path_of(name)  # Then the folder is named after its commit.
    if cached and (lacking(name, folder) or not has_tokenizer(folder)):
        complete(name, folder)
    try:
        if cached and weights and not all(path.is_file() for path in weight_files(folder)):
            read_all_but_weights(folder)  # Refuse a model before fetching gigabytes of it.
            download(name, WEIGHT_FILES, folder.name)
        yield folder
    except MlxgptError as error:
        raise MlxgptError(str(error).replace(str(folder), model_name(folder))) from error


def find_folder(name: str, revision: str | None) -> Path:
    """The folder that holds the model's config.json."""
    path = path_of(name)
    if (path / CONFIG).is_file():
        return path
    if (path / "adapter_config.json").is_file():
        raise MlxgptError(
            f"{path} holds an adapter alone. Name the run that it came from, or merge it into its "
            "base with the program that made it."
        )
    if path.is_dir():
        raise MlxgptError(f"{path} holds no model. {KINDS}")
    if path.exists():
        raise MlxgptError(f"{path} is a file, not a folder. {KINDS}")
    # runs/mini-7 looks like a hub name too. A slip in a path should not go out to the network.
    owner = HUB_NAME.fullmatch(name)
    if not owner or owner[1] == "runs" or Path(owner[1]).is_dir():
        raise MlxgptError(f"There is no folder {path}. {KINDS}")
    try:
        # The first is only imported here to find a version that is too old.
        from huggingface_hub import get_cached_repo_tree, try_to_load_from_cache  # noqa: F401
    except ImportError:
        raise MlxgptError(
            f"There is no folder {name}. To download a model of that name from the Hugging Face "
            f"hub, first run: {install_line('hub')}"
        ) from None
    cached = try_to_load_from_cache(name, CONFIG, revision=revision)
    return Path(cached).parent if isinstance(cached, str) else download(name, SMALL_FILES, revision)


def complete(name: str, folder: Path) -> None:
    """Fetch the small files that a cached model lacks, or name them."""
    cause = "there is no connection"  # Offline, the hub's client may just return what it has.
    try:
        download(name, SMALL_FILES, folder.name)
    except MlxgptError as error:
        if not lacking(name, folder):
            raise
        cause = str(error.__cause__).strip().partition("\n")[0]
    if files := lacking(name, folder):
        raise MlxgptError(
            f"The cached copy of {name} lacks {', '.join(files)}, and the download failed "
            f"({cause}). Try again or, if the model has no such files, give --model {folder}"
        )


def lacking(name: str, folder: Path) -> list[str]:
    """The small files that are not in the cache, unless the hub is known not to have them.

    A download may have been cut short, and other programs fetch only the files that they need.
    """
    from huggingface_hub import errors, get_cached_repo_tree, try_to_load_from_cache

    absent = [
        file
        for file in SMALL_FILES
        if file not in (VOCAB, MERGES, SENTENCEPIECE_MODEL)  # not needed beside tokenizer.json
        and try_to_load_from_cache(name, file, revision=folder.name) is None
    ]
    try:
        listed = {file.path for file in get_cached_repo_tree(name, revision=folder.name)}
    except errors.CachedRepoTreeNotFoundError:
        return [file for file in absent if file != LABEL_HEAD]
    return [file for file in absent if file in listed]


def download(name: str, patterns: list[str], revision: str | None) -> Path:
    from huggingface_hub import errors, snapshot_download

    bars = importlib.import_module("huggingface_hub.utils")

    absent = f"There is no folder {name}, and"
    try:
        with ExitStack() as stack:
            if not (bars.are_progress_bars_disabled() or (sys.stderr and sys.stderr.isatty())):
                bars.disable_progress_bars()
                stack.callback(bars.enable_progress_bars)
            return Path(snapshot_download(name, allow_patterns=patterns, revision=revision))
    except errors.GatedRepoError as error:
        raise MlxgptError(
            f"{name} is gated. Accept its terms on its hub page, then run: hf auth login"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise MlxgptError(
            f"{absent} the Hugging Face hub has no public model of that name. Check the spelling."
        ) from error
    except Exception as error:  # Which library's errors come through depends on the version.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise MlxgptError(
            f"{absent} no model of that name could be fetched from the Hugging Face hub "
            f"({cause}). Check the spelling, then the connection."
        ) from error
