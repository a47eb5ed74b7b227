"""Tiny random models in the folders that transformers writes, with each family's tokenizer."""

import functools
import json

import needs
import tiny

from mlxgpt.convert.gguf_tokenizer import WORDS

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


@functools.cache
def tokenizer_json(kind):
    library = needs.older_tokenizers()
    splits, models = library.pre_tokenizers, library.models
    specials = ["<unk>", "<s>", "</s>"]
    if kind == "sentencepiece":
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
    else:
        made = library.Tokenizer(models.BPE())
        words = splits.Split(library.Regex(WORDS % ("{1,3}" * (kind == "llama3"))), "isolated")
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
    if kind in ("llama3", "sentencepiece"):
        first = [("<s>", made.token_to_id("<s>"))]
        made.post_processor = library.processors.TemplateProcessing("<s> $A", special_tokens=first)
    return made.to_str()


def randomised(model):
    torch = needs.module("torch")
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        weight.data.normal_(float("norm" in name or "ln_" in name), 0.2)
    return model.eval()


def save(name, folder, **saving):
    """transformers' model and tokenizer. The embedding has seven spare rows."""
    transformers, library = needs.module("transformers"), needs.module("tokenizers")
    family, kind, settings = MODELS[name]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=library.Tokenizer.from_str(tokenizer_json(kind)),
        bos_token="<s>",
        eos_token="</s>",
    )
    ends = dict(bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
    heads = HEADS | dict(num_attention_heads=8) if family == "Llama" else HEADS  # It must divide.
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(tokenizer) + 7, **SIZES, **heads, **ends, **settings
    )
    model = randomised(getattr(transformers, f"{family}ForCausalLM")(config))
    model.save_pretrained(folder, **saving)
    tokenizer.save_pretrained(folder)
    return model, tokenizer
