"""The families of models, each of which is a choice of parts for the one block."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Parts:
    """What sets one family apart from the others. A released family never changes."""

    positions: Literal["learned", "rotary", "sinusoidal"] = "learned"
    norm: Literal["layer", "rms"] = "layer"
    residual: Literal["pre", "post"] = "pre"  # the norm before each sublayer, or after each sum
    activation: Literal["gelu", "relu", "swiglu"] = "gelu"
    attention_bias: bool = True
    attention_output: bool = True  # a projection that mixes the heads
    output_bias: bool = True  # whether that projection has a bias where the others do
    qk_norm: bool = False
    mlp_bias: bool = True
    tied_head: bool = True  # the token embedding is also the output head
    # For model/mixed.py.
    gated_attention: bool = False
    gemma: bool = False  # scaled embeddings, a GELU gate, and a norm after each sublayer too


LLAMA_PARTS = Parts("rotary", "rms", activation="swiglu", attention_bias=False, mlp_bias=False)
GPT_FAMILIES = {
    "mini": Parts(attention_bias=False, attention_output=False, tied_head=False),
    "gpt1": Parts(residual="post"),
    "gpt2": Parts(),
    "modern": replace(LLAMA_PARTS, qk_norm=True),  # Qwen3's block
    "llama": LLAMA_PARTS,
    "qwen2": replace(LLAMA_PARTS, attention_bias=True, output_bias=False),
}
# Open models whose layers differ from each other. They are loaded, and have no preset.
MIXED_FAMILIES = {
    "gemma3": replace(LLAMA_PARTS, qk_norm=True, gemma=True),
    "lfm2": replace(LLAMA_PARTS, qk_norm=True),
    "qwen3_5": replace(LLAMA_PARTS, qk_norm=True, gated_attention=True),
    "smollm3": LLAMA_PARTS,
}
DECODERS = GPT_FAMILIES | MIXED_FAMILIES
FAMILIES = DECODERS | {
    "transformer": Parts(positions="sinusoidal", residual="post", activation="relu"),
    "mlp": Parts(tied_head=False),
}
NORM_EPSILON = {"layer": 1e-5, "rms": 1e-6}
ROTARY_BASE = 10_000.0
