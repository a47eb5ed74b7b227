"""Find the folder that a name stands for: one on this disk, or a model's on Hugging Face's hub."""

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mlxgpt.convert.hf_config import CONFIG, GENERATION_CONFIG, read_config
from mlxgpt.convert.hf_folder import read_all_but_weights
from mlxgpt.convert.hf_tokenizer import TOKENIZER_FILES, has_tokenizer
from mlxgpt.convert.hf_weights import LABEL_HEAD, weight_files
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import install_line
from mlxgpt.paths import model_name, path_of

PART = r"\w+(?:[.-]\w+)*"
HUB_NAME = re.compile(rf"({PART})/{PART}", re.ASCII)
SMALL_FILES = [CONFIG, GENERATION_CONFIG, *TOKENIZER_FILES]
WEIGHT_FILES = ["model.safetensors*", "model-*-of-*.safetensors", LABEL_HEAD]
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
    try:
        if folder != path_of(name) and not is_whole(folder, weights):
            if not has_tokenizer(folder):
                folder = download(name, SMALL_FILES, revision)
            if weights:
                read_all_but_weights(folder)  # Refuse a model before fetching gigabytes of it.
                folder = download(name, SMALL_FILES + WEIGHT_FILES, revision)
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
        from huggingface_hub import try_to_load_from_cache
    except ImportError:
        raise MlxgptError(
            f"There is no folder {name}. To download a model of that name from the Hugging Face "
            f"hub, first run: {install_line('hub')}"
        ) from None
    cached = try_to_load_from_cache(name, CONFIG, revision=revision)
    return Path(cached).parent if isinstance(cached, str) else download(name, SMALL_FILES, revision)


def is_whole(folder: Path, weights: bool) -> bool:
    files = weight_files(folder) if weights else []
    if weights and read_config(folder).classes:
        files.append(folder / LABEL_HEAD)
    return has_tokenizer(folder) and all(path.is_file() for path in files)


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
