"""Which class of transformers computes each family, and what its config.json calls our settings."""

from dataclasses import dataclass
from typing import Any

from mlxgpt.convert.hf_json import Accepted


@dataclass(frozen=True)
class Architecture:
    model_type: str
    classes: tuple[str, str]  # with the language-model head, and without
    sizes: dict[str, str]  # their name for each of ours
    options: dict[str, tuple[str, Any]]  # likewise, with what transformers assumes without it
    fixed: Accepted

    @property
    def classifier(self) -> str:
        return self.classes[1].removesuffix("Model") + "ForSequenceClassification"


GPT_SIZES = {"context": "n_positions", "width": "n_embd", "layers": "n_layer", "heads": "n_head"}
GPT_OPTIONS: dict[str, tuple[str, Any]] = {
    "norm_epsilon": ("layer_norm_epsilon", 1e-5),
    # Always written: without it, transformers and mlx-lm assume opposite things.
    "tied_head": ("tie_word_embeddings", True),
}
GPT1 = Architecture(
    "openai-gpt",
    ("OpenAIGPTLMHeadModel", "OpenAIGPTModel"),
    GPT_SIZES,
    GPT_OPTIONS,
    {"afn": ("gelu",)},
)
GPT2 = Architecture(
    "gpt2",
    ("GPT2LMHeadModel", "GPT2Model"),
    GPT_SIZES | {"mlp_width": "n_inner"},
    GPT_OPTIONS,
    {
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),  # one function
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
    },
)

LLAMA_SIZES = {
    "context": "max_position_embeddings",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
}


def llama_like(name: str, kv_heads: int | None, head_dim: int | None, *biases: str) -> Architecture:
    options: dict[str, tuple[str, Any]] = {
        "norm_epsilon": ("rms_norm_eps", 1e-6),
        "tied_head": ("tie_word_embeddings", False),
        "kv_heads": ("num_key_value_heads", kv_heads),
        "head_dim": ("head_dim", head_dim),
        **{bias: (bias, False) for bias in biases},
    }
    fixed = {"hidden_act": ("silu",), "use_sliding_window": (False,)}
    return Architecture(
        name.lower(), (f"{name}ForCausalLM", f"{name}Model"), LLAMA_SIZES, options, fixed
    )


ARCHITECTURES = {
    "gpt2": GPT2,
    "gpt1": GPT1,
    "mini": GPT2,
    "modern": llama_like("Qwen3", 32, 128, "attention_bias"),
    "llama": llama_like("Llama", None, None, "attention_bias", "mlp_bias"),
    "qwen2": llama_like("Qwen2", 32, None),
}

# Settings that change any architecture, and that exports leave out.
UNUSED: Accepted = {
    "auto_map": (None,),  # custom code
    "model_file": (None,),  # the same, for mlx-lm
    "pruned_heads": ({}, None),
    "is_causal": (True,),
    "partial_rotary_factor": (1, None),
    "rope_interleaved": (False,),
    "rope_traditional": (False,),
}
