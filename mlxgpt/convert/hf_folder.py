"""Open a Hugging Face folder as a model of ours, or write one that needs no code of ours."""

from collections.abc import Callable
from pathlib import Path

from mlxgpt.config import ModelConfig, ModelDetails
from mlxgpt.convert.hf_config import CONFIG, read_config, read_details, settings_for
from mlxgpt.convert.hf_json import read_json, refuse_others, write_json
from mlxgpt.convert.hf_tokenizer import read_tokenizer, tokenizer_files
from mlxgpt.convert.hf_weights import read_weights, write_weights
from mlxgpt.errors import MlxgptError
from mlxgpt.model.build import model_from, weights_of
from mlxgpt.model.gpt import Model
from tokenizer import Tokenizer


def read_model(folder: Path) -> tuple[Model, Tokenizer, ModelDetails]:
    """The network, its tokenizer, and the details of how to use it."""
    config, tokenizer = read_all_but_weights(folder)
    details = read_details(folder, config)
    return model_from(config, read_weights(folder, config)), tokenizer, details


def read_all_but_weights(folder: Path) -> tuple[ModelConfig, Tokenizer]:
    """The model must score exactly the tokenizer's ids, and end a text where we would."""
    config, tokenizer, path = read_config(folder), read_tokenizer(folder), folder / CONFIG
    if config.vocab_size != tokenizer.vocab_size:
        raise MlxgptError(
            f"{path} has vocab_size {config.vocab_size:,}, but its tokenizer has "
            f"{tokenizer.vocab_size:,} tokens. mlxgpt needs the two to agree: in transformers, "
            "call resize_token_embeddings(len(tokenizer)) and save the model again."
        )
    settings, end = read_json(path), tokenizer.end_of_text
    # A small model often keeps GPT-2's default, an id that it can never write.
    if type(stated := settings.get("eos_token_id")) is not int or stated < config.vocab_size:
        refuse_others(settings, {"eos_token_id": (end, [end], None)}, path)
    return config, tokenizer


def folder_writer(
    model: Model, tokenizer: Tokenizer, details: ModelDetails
) -> Callable[[Path], None]:
    """A function that fills an empty folder. What cannot be expressed is refused here and now."""
    files = {
        CONFIG: settings_for(model.config, details, tokenizer.end_of_text),
        **tokenizer_files(tokenizer, model.config.context, details),
    }

    def write(folder: Path) -> None:
        for name, content in files.items():
            write_json(folder / name, content)
        write_weights(folder, model.config, weights_of(model))

    return write
