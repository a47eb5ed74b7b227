"""Tiny random models in the folders that transformers writes, with each family's tokenizer."""

import functools
import json

import needs
import tiny

from mlxgpt.convert.hf_tokenizer import WORDS

TEXTS = [
    "the king sees my cat on day 12345, and it's  2024!\n",
    "吾輩は猫である。名前はまだ無い。🙂",
    "def f(x):\n\tif x  >= 10:\n        return {'a': x ** 2}\n",
]
SIZES = dict(hidden_size=64, intermediate_size=96, num_hidden_layers=2, max_position_embeddings=200)
HEADS = dict(num_attention_heads=6, num_key_value_heads=2, head_dim=16)
LLAMA_3 = dict(rope_type="llama3", rope_theta=500.0, factor=8.0, low_freq_factor=1.0)
LLAMA_3 |= dict(high_freq_factor=4.0, original_max_position_embeddings=48)
# The class, the kind of tokenizer, and settings. No head is as wide as width / heads.
MODELS = {
    "llama3": ("Llama", "llama3", dict(rope_parameters=LLAMA_3, tie_word_embeddings=True)),
    "tinyllama": ("Llama", "sentencepiece", dict(rms_norm_eps=1e-2)),
    "smollm": ("Llama", "smollm", dict(attention_bias=True, mlp_bias=True)),
    "qwen2": ("Qwen2", "qwen", dict(rope_parameters=dict(rope_type="default", rope_theta=1e6))),
    "qwen3": ("Qwen3", "qwen", dict(tie_word_embeddings=True)),
}
GEMMA_ROPES = dict(
    full_attention=dict(rope_type="linear", factor=8.0, rope_theta=900.0),
    sliding_attention=dict(rope_type="default", rope_theta=40.0),
)
GEMMA = dict(sliding_window=7, query_pre_attn_scalar=24, head_dim=24, rope_parameters=GEMMA_ROPES)
LFM2 = dict(layer_types=["conv", "conv", "full_attention"], block_multiple_of=32, head_dim=8)
QWEN3_5 = dict(linear_num_key_heads=2, linear_num_value_heads=6, head_dim=24)
QWEN3_5 |= dict(linear_key_head_dim=32, linear_value_head_dim=32, tie_word_embeddings=True)
# Models whose layers differ, with as many layers as llama.cpp needs to meet each kind.
MIXED = {
    "gemma3": ("Gemma3", "gemma", GEMMA | dict(num_hidden_layers=7)),
    "lfm2": ("Lfm2", "llama3", LFM2 | dict(num_hidden_layers=3, intermediate_size=130)),
    "qwen3_5": ("Qwen3_5", "qwen3_5", QWEN3_5 | dict(num_hidden_layers=4)),
    "smollm3": ("SmolLM3", "llama3", dict(num_hidden_layers=5)),
}


@functools.cache
def tokenizer_json(kind):
    library = needs.older_tokenizers()
    splits, models = library.pre_tokenizers, library.models
    specials = ["<unk>", "<s>", "</s>"]
    if kind in ("sentencepiece", "gemma"):
        made = library.Tokenizer(models.BPE(byte_fallback=True, unk_token="<unk>"))
        made.pre_tokenizer = splits.Metaspace(prepend_scheme="first")
        trainer = library.trainers.BpeTrainer(
            vocab_size=360,
            special_tokens=[*specials, *(f"<0x{byte:02X}>" for byte in range(256))],
            show_progress=False,
        )
        made.train_from_iterator(tiny.text(100).splitlines(), trainer)
        content = json.loads(made.to_str())
        del content["added_tokens"][3:]
        made = library.Tokenizer.from_str(json.dumps(content))
        made.pre_tokenizer = splits.Metaspace(prepend_scheme="first", split=False)
        if kind == "gemma":  # It adds no space, and lists its runs of spaces as added tokens.
            content["model"]["vocab"]["▁▁"] = len(content["model"]["vocab"])
            content["model"]["merges"].insert(0, ["▁", "▁"])
            made = library.Tokenizer.from_str(json.dumps(content))
            made.pre_tokenizer = splits.Split(" ", "merged_with_previous")
            made.normalizer = library.normalizers.Replace(" ", "▁")
            made.add_tokens([library.AddedToken("▁▁", normalized=False)])
    else:
        made = library.Tokenizer(models.BPE())
        pattern = WORDS % ("{1,3}" * (kind == "llama3"))
        if kind == "qwen3_5":
            pattern = needs.module(
                "transformers.models.qwen3_5.tokenization_qwen3_5"
            ).PRETOKENIZE_REGEX
        words = splits.Split(library.Regex(pattern), "isolated")
        steps = [words, splits.ByteLevel(add_prefix_space=False, use_regex=False)]
        if kind == "smollm":
            steps = [
                splits.Digits(individual_digits=True),
                splits.ByteLevel(add_prefix_space=False),
            ]
        made.pre_tokenizer, made.decoder = splits.Sequence(steps), library.decoders.ByteLevel()
        alphabet = splits.ByteLevel.alphabet()
        trainer = library.trainers.BpeTrainer(
            vocab_size=310,
            special_tokens=specials[::-1],
            initial_alphabet=alphabet,
            show_progress=False,
        )
        made.train_from_iterator([tiny.text(100)], trainer)
    if kind in ("llama3", "sentencepiece", "gemma"):
        first = [("<s>", made.token_to_id("<s>"))]
        made.post_processor = library.processors.TemplateProcessing("<s> $A", special_tokens=first)
    return made.to_str()


def randomised(model):
    torch = needs.module("torch")
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        is_gain = "norm" in name or "ln_" in name
        from_one = model.config.model_type[:6] in ("gemma3", "qwen3_") and "attn.norm" not in name
        weight.data.normal_(float(is_gain and not from_one), 0.2)
    return model.eval()


def save(name, folder, **saving):
    """transformers' model and tokenizer. The embedding has seven spare rows."""
    transformers, library = needs.module("transformers"), needs.module("tokenizers")
    family, kind, settings = (MODELS | MIXED)[name]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=library.Tokenizer.from_str(tokenizer_json(kind)),
        bos_token="<s>",
        eos_token="</s>",
    )
    ends = dict(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
    heads = (
        HEADS if family[:-1] == "Qwen" else HEADS | dict(num_attention_heads=8)
    )  # It must divide.
    kind = getattr(transformers, f"{family}TextConfig", None) or getattr(
        transformers, f"{family}Config"
    )
    config = kind(
        vocab_size=len(tokenizer) + 7, pad_token_id=None, **SIZES | heads | ends | settings
    )
    model = randomised(getattr(transformers, f"{family}ForCausalLM")(config))
    model.save_pretrained(folder, **saving)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


# The settings of published models that decide what they compute.
SETTINGS = {
    "gemma-3-270m": dict(
        model_type="gemma3_text", vocab_size=262_144, hidden_size=640, intermediate_size=2048,
        num_hidden_layers=18, num_attention_heads=4, num_key_value_heads=1, head_dim=256,
        max_position_embeddings=32_768, sliding_window=512, rope_theta=1e6, rope_scaling=None,
        rope_local_base_freq=1e4, query_pre_attn_scalar=256,
    ),
    "gemma-3-4b": dict(
        model_type="gemma3", architectures=["Gemma3ForConditionalGeneration"],
        text_config=dict(
            model_type="gemma3_text", hidden_size=2560, intermediate_size=10_240,
            num_hidden_layers=34, sliding_window=1024,
            rope_scaling=dict(rope_type="linear", factor=8.0),
        ),
    ),
    "lfm2-350m": dict(
        model_type="lfm2", vocab_size=65_536, hidden_size=1024, block_ff_dim=6656,
        block_auto_adjust_ff_dim=True, block_ffn_dim_multiplier=1.0, block_multiple_of=256,
        num_hidden_layers=16, num_attention_heads=16, num_key_value_heads=8, conv_L_cache=3,
        full_attn_idxs=[2, 5, 8, 10, 12, 14], max_position_embeddings=128_000, rope_theta=1e6,
    ),
    "qwen3.5-0.8b": dict(
        model_type="qwen3_5", architectures=["Qwen3_5ForConditionalGeneration"],
        tie_word_embeddings=True,
        text_config=dict(
            model_type="qwen3_5_text", vocab_size=248_320, hidden_size=1024, intermediate_size=3584,
            num_hidden_layers=24, num_attention_heads=8, num_key_value_heads=2, head_dim=256,
            linear_num_key_heads=16, linear_num_value_heads=16, attn_output_gate=True,
            full_attention_interval=4, max_position_embeddings=262_144, tie_word_embeddings=True,
            mlp_only_layers=[],
            rope_parameters=dict(
                rope_type="default", rope_theta=1e7, partial_rotary_factor=0.25,
                mrope_interleaved=True, mrope_section=[11, 11, 10],
            ),
        ),
    ),
    "smollm3-3b": dict(
        model_type="smollm3", vocab_size=128_256, hidden_size=2048, intermediate_size=11_008,
        num_hidden_layers=36, num_attention_heads=16, num_key_value_heads=4, rope_theta=5e6,
        max_position_embeddings=65_536, no_rope_layer_interval=4, use_sliding_window=False,
    ),
}  # fmt: skip
