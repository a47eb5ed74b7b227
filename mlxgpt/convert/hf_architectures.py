"""Which class of transformers computes each family, and what its config.json calls our settings."""

from dataclasses import dataclass, replace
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


def variant(like: Architecture, options: dict[str, tuple[str, Any]], **fixed: Any) -> Architecture:
    accepted = {name: (value, None) for name, value in fixed.items()}
    return replace(like, options=like.options | options, fixed={**like.fixed, **accepted})


TIED: dict[str, tuple[str, Any]] = {"tied_head": ("tie_word_embeddings", True)}
GEMMA3 = replace(
    variant(llama_like("Gemma3", 4, 256), TIED),
    model_type="gemma3_text",
    classes=("Gemma3ForCausalLM", "Gemma3TextModel"),
    fixed={
        "hidden_activation": ("gelu_pytorch_tanh",),
        "attention_bias": (False,),
        "attn_logit_softcapping": (None,),
        "final_logit_softcapping": (None,),
        "use_bidirectional_attention": (False, None),
    },
)
LFM2 = variant(
    llama_like("Lfm2", 8, None),
    TIED | {"norm_epsilon": ("norm_eps", 1e-5)},
    conv_bias=False,
    block_use_swiglu=True,
)
QWEN3_5 = replace(
    variant(
        llama_like("Qwen3_5", 4, 256),
        {},
        attention_bias=False,
        attn_output_gate=True,
        mlp_only_layers=[],
    ),
    model_type="qwen3_5_text",
    classes=("Qwen3_5ForCausalLM", "Qwen3_5TextModel"),
)
ARCHITECTURES = {
    "gpt2": GPT2,
    "gpt1": GPT1,
    "mini": GPT2,
    "modern": llama_like("Qwen3", 32, 128, "attention_bias"),
    "llama": llama_like("Llama", None, None, "attention_bias", "mlp_bias"),
    "qwen2": llama_like("Qwen2", 32, None),
    "gemma3": GEMMA3,
    "lfm2": LFM2,
    "qwen3_5": QWEN3_5,
    "smollm3": variant(llama_like("SmolLM3", 4, None, "attention_bias", "mlp_bias"), TIED),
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
