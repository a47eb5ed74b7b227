"""Settings: what a model is made of, how it is trained, and how it is sampled."""

import sys
from dataclasses import dataclass, replace
from typing import Annotated

from mlxgpt.bounds import require, require_choice
from mlxgpt.errors import MlxgptError
from mlxgpt.families import DECODERS, FAMILIES, NORM_EPSILON, Parts
from mlxgpt.mixing import MIXER_KINDS, Mixing
from mlxgpt.traits import Trait

QUANTIZED_BITS = (2, 3, 4, 5, 6, 8)  # what MLX can multiply by
OPTIMIZERS = ("muon", "normuon", "adamw")
SCHEDULES = ("wsd", "cosine", "linear", "constant")
REWARD_LABEL = "reward"  # A reward model is a classifier with this one label.
REPLY_TOKENS = 512  # the most in a chat's reply, unless more are asked for
FORMAT_1_ALPHA = 32  # of adapters that were stored without their own
LARGEST_SIZE = 1_000_000  # of any dimension of a model


@dataclass(frozen=True)
class RopeScaling:
    """Llama 3's way to a longer context: slow rotations become `factor` times slower."""

    factor: float
    low_freq_factor: float  # With fewer turns than this in the original context, one is slow,
    high_freq_factor: float  # and with more than this it is fast. Those between are blended.
    original_max_position_embeddings: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(name, value, 1e-6, 1e9, kind=float)
        if self.low_freq_factor >= self.high_freq_factor:
            raise MlxgptError("high_freq_factor must be above low_freq_factor.")


@dataclass(frozen=True)
class ModelConfig:
    """A family and its sizes: all that is needed to build a model."""

    family: Annotated[str, Trait.DERIVED]
    vocab_size: Annotated[int, Trait.MODEL, Trait.TOKENIZER]
    context: Annotated[int, Trait.MODEL, Trait.AUTO]
    width: Annotated[int, Trait.MODEL, Trait.AUTO]
    layers: Annotated[int, Trait.MODEL, Trait.AUTO]
    heads: Annotated[int, Trait.MODEL, Trait.AUTO]
    mlp_width: Annotated[int, Trait.MODEL, Trait.AUTO]
    # The labels of a classification head, if there is one.
    classes: Annotated[int, Trait.DERIVED] = 0
    # The tokens that each position sees, in the "mlp" family alone.
    window: Annotated[int, Trait.MODEL, Trait.NOT_FOR_TRANSLATE] = 0
    # Each of these is None unless it differs from the family's usual value.
    # Fewer than `heads` is grouped-query attention.
    kv_heads: Annotated[int | None, Trait.MODEL, Trait.NOT_FOR_TRANSLATE] = None
    head_dim: Annotated[int | None, Trait.DERIVED] = None  # usually width / heads
    rope_base: Annotated[float | None, Trait.DERIVED] = None
    rope_scaling: Annotated[RopeScaling | None, Trait.DERIVED] = None
    norm_epsilon: Annotated[float | None, Trait.DERIVED] = None
    attention_bias: Annotated[bool | None, Trait.DERIVED] = None
    mlp_bias: Annotated[bool | None, Trait.DERIVED] = None
    tied_head: Annotated[bool | None, Trait.DERIVED] = None
    mixing: Annotated[Mixing | None, Trait.DERIVED] = None  # if its layers differ
    # How the weights are held and trained.
    bits: Annotated[int | None, Trait.DERIVED] = None  # of each quantised weight
    # The layers that have other bits than those.
    layer_bits: Annotated[tuple[tuple[str, int], ...] | None, Trait.DERIVED] = None
    # The rank of the adapters; all other weights are frozen.
    lora: Annotated[int | None, Trait.DERIVED] = None
    # Ids whose embeddings train with the adapters.
    lora_tokens: Annotated[tuple[int, ...] | None, Trait.DERIVED] = None
    # The adapters' product is scaled by this over their rank.
    lora_alpha: Annotated[float | None, Trait.DERIVED] = None

    def __post_init__(self) -> None:
        require_choice("family", self.family, tuple(FAMILIES))
        for name in ("vocab_size", "context", "width", "heads", "mlp_width"):
            require(name, getattr(self, name), 1, LARGEST_SIZE)
        require("layers", self.layers, 1, 1000)
        require("classes", self.classes, 0, 100_000)
        if self.family == "mlp":
            require("window", self.window, 1, 1000)
        elif self.window:
            raise MlxgptError("Only the mlp preset has a window. For this model, set --context.")
        self.check_heads()
        self.check_mixing()
        for name in ("rope_base", "norm_epsilon", "lora_alpha"):
            if getattr(self, name) is not None:
                require(name, getattr(self, name), 1e-30, 1e30, kind=float)
        if self.lora is not None:
            require("lora", self.lora, 1, self.width)
        for bits in (self.bits, *dict(self.layer_bits or ()).values()):
            if bits not in (None, *QUANTIZED_BITS):
                raise MlxgptError(f"MLX cannot quantise to {bits!r} bits.")
        for token in self.lora_tokens or ():
            require("lora_tokens", token, 0, self.vocab_size - 1)
        if self.family not in DECODERS and (self.kv_heads or self.lora or self.bits):
            option = "--kv-heads" if self.kv_heads else "--lora" if self.lora else "--bits"
            raise MlxgptError(f"{option} is for GPTs, not the {self.family} family. Leave it out.")

    def check_heads(self) -> None:
        pairs = 2 if self.parts.positions == "rotary" else 1  # RoPE rotates numbers in pairs.
        if self.head_dim is not None:
            require("head_dim", self.head_dim, pairs, LARGEST_SIZE)
            if self.head_dim % pairs:
                raise MlxgptError(f"head-dim is {self.head_dim}. Give an even number.")
        elif self.width % (self.heads * pairs):
            raise MlxgptError(
                f"A width of {self.width} cannot be shared among {self.heads} heads. "
                f"Give a multiple of {self.heads * pairs}."
            )
        if self.kv_heads is not None:
            require("kv_heads", self.kv_heads, 1, self.heads)
            if self.heads % self.kv_heads:
                raise MlxgptError(
                    f"{self.heads} heads cannot share {self.kv_heads} key-value heads equally. "
                    f"Give --kv-heads a divisor of {self.heads}."
                )

    def check_mixing(self) -> None:
        if not self.mixing and self.family not in MIXER_KINDS:
            return
        sizes, kinds = self.mixed, MIXER_KINDS.get(self.family, ())
        if len(sizes.kinds) != self.layers or not {*sizes.kinds} <= {*kinds}:
            raise MlxgptError(f"Each of the {self.layers} layers needs a mixer from {kinds}.")
        for name in ("window", "key_heads", "value_heads", "key_dim", "value_dim"):
            require(name, getattr(sizes, name), 1, LARGEST_SIZE)
        require("kernel", sizes.kernel, 2 if {"convolution", "delta"} & {*kinds} else 1, 64)
        require("rotary_dim", sizes.rotary_dim, 0, self.head_width)
        for name in ("window_rope_base", "rope_factor"):
            require(name, getattr(sizes, name), 1e-6, 1e9, kind=float)
        if sizes.rotary_dim % 2 or sizes.value_heads % sizes.key_heads:
            raise MlxgptError("Its rotations need pairs, and its key heads equal shares of values.")

    @property
    def mixed(self) -> Mixing:
        return self.mixing or Mixing(("attention",) * self.layers)

    @property
    def mixers(self) -> tuple[str, ...]:
        return self.mixed.kinds

    def rotary(self, kind: str = "attention") -> "ModelConfig":
        """The settings that give the rotary frequencies of a layer of this kind."""
        sizes = self.mixed
        if kind == "window":
            return replace(self, rope_base=sizes.window_rope_base)
        if sizes.rope_factor != 1:  # Llama 3's scaling, with every rotation counted as slow.
            return replace(self, rope_scaling=RopeScaling(sizes.rope_factor, 1e8, 1e9, 1))
        return replace(self, head_dim=sizes.rotary_dim) if sizes.rotary_dim else self

    def bits_of(self, layer: str) -> int:
        """Of a quantised layer, such as "blocks.0.mlp.up"."""
        return dict(self.layer_bits or ()).get(layer.removesuffix(".frozen"), self.bits or 0)

    @property
    def parts(self) -> Parts:
        names = ("attention_bias", "mlp_bias", "tied_head")
        changes = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(FAMILIES[self.family], **changes)

    @property
    def head_width(self) -> int:
        return self.head_dim or self.width // self.heads

    @property
    def qkv_widths(self) -> tuple[int, int, int]:
        """Of all heads' queries, keys and values."""
        shared = (self.kv_heads or self.heads) * self.head_width
        return self.heads * self.head_width, shared, shared

    @property
    def epsilon(self) -> float:
        return self.norm_epsilon or NORM_EPSILON[self.parts.norm]

    @property
    def lora_scale(self) -> float:
        return (self.lora_alpha or FORMAT_1_ALPHA) / (self.lora or 1)

    def plain(self) -> "ModelConfig":
        """The same model with float weights and no adapters."""
        return replace(
            self, bits=None, layer_bits=None, lora=None, lora_tokens=None, lora_alpha=None
        )


@dataclass(frozen=True)
class TrainConfig:
    """How to train. With the data, these decide every batch, rate and dropout mask."""

    steps: Annotated[int | None, Trait.LENGTH, Trait.RESUMABLE] = 1000
    # With `steps` too, whichever runs out first.
    minutes: Annotated[float | None, Trait.LENGTH, Trait.RESUMABLE] = None
    # Passes over the data, from which `steps` is worked out.
    epochs: Annotated[float | None, Trait.LENGTH, Trait.RESUMABLE] = None
    batch_size: Annotated[int, Trait.AUTO] = 16
    # That of the blocks' matrices. The other weights always have AdamW.
    optimizer: Annotated[str, Trait.WORD, Trait.AUTO] = "muon"
    # AdamW's peak; Muon's is a fixed multiple of it.
    learning_rate: Annotated[float, Trait.RESUMABLE, Trait.AUTO] = 0.004
    weight_decay: Annotated[float, Trait.AUTO] = 0.1
    dropout: Annotated[float, Trait.AUTO] = 0.0
    seed: int = 0
    precision: Annotated[str, Trait.WORD] = "float32"
    # Steps; by default, ten times a run or every ten minutes.
    save_every: Annotated[int | None, Trait.RESUMABLE, Trait.INCIDENTAL] = None
    warmup: int = 30  # steps
    schedule: Annotated[str, Trait.WORD, Trait.AUTO] = "wsd"  # warm-up, stable, decay
    # Steps; by default, as often as costs little.
    eval_every: Annotated[int | None, Trait.RESUMABLE, Trait.INCIDENTAL] = None
    # The newest checkpoints; the best is kept besides.
    keep: Annotated[int, Trait.RESUMABLE, Trait.INCIDENTAL] = 2
    log: Annotated[str | None, Trait.RESUMABLE, Trait.INCIDENTAL, Trait.WORD] = None

    def __post_init__(self) -> None:
        if self.steps is not None or (self.minutes is None and self.epochs is None):
            require("steps", self.steps, 1)
        for name in ("minutes", "epochs"):
            if getattr(self, name) is not None:
                require(name, getattr(self, name), 0.001, kind=float)
        for name in ("save_every", "eval_every"):
            if getattr(self, name) is not None:
                require(name, getattr(self, name), 1)
        require("warmup", self.warmup, 0)
        require("keep", self.keep, 2, 1_000_000)
        require_choice("schedule", self.schedule, SCHEDULES)
        if self.log is not None:
            require_choice("log", self.log, ("tensorboard",))
        require("batch_size", self.batch_size, 1, 65_536)
        require("learning_rate", self.learning_rate, 1e-12, kind=float)
        require("weight_decay", self.weight_decay, 0, kind=float)
        require("dropout", self.dropout, 0, 0.9, kind=float)
        require("seed", self.seed, 0, 2**32 - 1)
        require_choice("optimizer", self.optimizer, OPTIMIZERS)
        require_choice("precision", self.precision, ("float32", "bfloat16"))


@dataclass(frozen=True)
class SampleConfig:
    """How to choose each next token, and when to stop."""

    max_tokens: int = 200
    temperature: float = 0.8  # 0 always takes the likeliest token
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    min_p: float = 0.0  # drop tokens less likely than this fraction of the likeliest
    repetition_penalty: float = 1.0
    heal: bool = True
    frequency_penalty: float = 0.0  # off a token's logit, for each time that it has been drawn
    presence_penalty: float = 0.0  # likewise, but only once

    def __post_init__(self) -> None:
        require("max_tokens", self.max_tokens, 0, sys.maxsize)
        require("temperature", self.temperature, 0, kind=float)
        require("top_p", self.top_p, 0, 1, kind=float)
        require("min_p", self.min_p, 0, 1, kind=float)
        require("repetition_penalty", self.repetition_penalty, 0.01, 100, kind=float)
        for name in ("frequency_penalty", "presence_penalty"):
            require(name, getattr(self, name), -2, 2, kind=float)
        if self.top_k is not None:
            require("top_k", self.top_k, 1)
        if self.seed is not None:
            require("seed", self.seed, 0, 2**32 - 1)
        if "" in self.stop:
            raise MlxgptError("A stop string is empty. Give it at least one character.")

    @property
    def filters(self) -> tuple[float, int | None, float, float]:
        """All that decides a draw, given the logits."""
        return self.temperature, self.top_k, self.top_p, self.min_p

    @property
    def penalises(self) -> bool:
        return bool(self.repetition_penalty != 1 or self.frequency_penalty or self.presence_penalty)
