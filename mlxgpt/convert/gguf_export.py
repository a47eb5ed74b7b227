"""Write a model as one GGUF file, for llama.cpp and the programs built on it."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import mlx.core as mx
import numpy as np

from mlxgpt.config import NORM_EPSILON, ROTARY_BASE, ModelConfig, ModelDetails
from mlxgpt.convert.hf_tokenizer import chat_template
from mlxgpt.convert.layouts import GGUF_GPT2, GGUF_QWEN3, stand_ins
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import install_line
from mlxgpt.model.build import weights_of
from mlxgpt.model.gpt import Model
from tokenizer import Tokenizer

if TYPE_CHECKING:
    from gguf import GGUFWriter

REMEDY = "Use --format hf, or train with --preset modern."
NEVER_IN_TEXT = "\xff"  # how the vocabulary spells the byte 0xff, which UTF-8 does not use


def file_writer(
    model: Model, tokenizer: Tokenizer, details: ModelDetails, name: str
) -> Callable[[Path], None]:
    """A function that writes the file. What cannot be expressed is refused here and now."""
    config = model.config
    require_expressible(config, tokenizer)
    try:
        from gguf import GGUFWriter, LlamaFileType
    except ImportError:
        raise MlxgptError(f"Writing GGUF needs a package. Run: {install_line('gguf')}") from None
    modern = config.family == "modern"
    writer = GGUFWriter(None, "qwen3" if modern else "gpt2")
    writer.add_name(name)
    writer.add_file_type(LlamaFileType.ALL_F32)
    add_sizes(writer, config)
    add_tokenizer(writer, tokenizer, details)
    layout = GGUF_QWEN3 if modern else GGUF_GPT2
    for weight, array in layout.theirs(weights_of(model) | stand_ins(config)).items():
        writer.add_tensor(weight, np.asarray(array.astype(mx.float32)))

    def write(path: Path) -> None:
        with closing(writer):
            writer.write_header_to_file(path)
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()

    return write


def require_expressible(config: ModelConfig, tokenizer: Tokenizer) -> None:
    if config.classes:
        raise MlxgptError(
            "llama.cpp has no place for this classifier's label head. "
            "Use --format hf, which keeps it."
        )
    if config.parts.residual == "post":
        raise MlxgptError(
            f"llama.cpp has no GPT that normalises after each sum, as this one does. {REMEDY}"
        )
    if tokenizer.split == "none":
        raise MlxgptError(
            "llama.cpp splits text into words before it merges, and this model's tokenizer merges "
            f"across spaces, so the ids would differ. {REMEDY}"
        )
    if not tokenizer.merges:
        raise MlxgptError(
            "llama.cpp needs a tokenizer with at least one merge, and this one has bytes alone. "
            "Use --format hf, or train with --preset modern and a larger --vocab-size."
        )


def add_sizes(writer: "GGUFWriter", config: ModelConfig) -> None:
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    if config.family == "modern":
        writer.add_layer_norm_rms_eps(NORM_EPSILON["rms"])
        writer.add_rope_freq_base(ROTARY_BASE)
    else:
        writer.add_layer_norm_eps(NORM_EPSILON["layer"])


def add_tokenizer(writer: "GGUFWriter", tokenizer: Tokenizer, details: ModelDetails) -> None:
    from gguf import TokenType

    vocab, merges = tokenizer.to_vocabulary()
    specials = tokenizer.special_tokens
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")  # names the split; the default is another
    writer.add_token_list(list(vocab))
    writer.add_token_types(
        [TokenType.CONTROL if n in specials else TokenType.NORMAL for n in vocab]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    # Left out, both ids would be 11, an ordinary token.
    writer.add_bos_token_id(details.start or 0)
    writer.add_eos_token_id(tokenizer.end_of_text or vocab[NEVER_IN_TEXT])
    writer.add_add_bos_token(False)
    if template := chat_template(details):
        writer.add_chat_template(template)
