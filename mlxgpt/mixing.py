"""The settings of a model whose layers differ: each layer's mixer, and the sizes of those."""

from dataclasses import dataclass

ATTENDING = ("attention", "no_positions", "window")
# The kinds of mixer that each family has.
MIXER_KINDS = {
    "gemma3": ("window", "attention"),
    "lfm2": ("convolution", "attention"),
    "qwen3_5": ("delta", "attention"),
    "smollm3": ("attention", "no_positions"),
}


@dataclass(frozen=True)
class Mixing:
    kinds: tuple[str, ...]  # one for each layer
    window: int = 1  # the positions that a windowed layer reads, with its own
    window_rope_base: float = 10_000.0
    rope_factor: float = 1.0  # how many times slower the rotations of full attention are
    rotary_dim: int = 0  # the numbers of a head that are rotated, if not all
    kernel: int = 1  # the inputs that a convolution reads
    # Of a DeltaNet.
    key_heads: int = 1
    value_heads: int = 1
    key_dim: int = 1
    value_dim: int = 1

    @property
    def delta_widths(self) -> tuple[int, int, int]:
        """Of all heads' queries, keys and values."""
        keys = self.key_heads * self.key_dim
        return keys, keys, self.value_heads * self.value_dim


def repeating(family: str, period: int, layers: int) -> tuple[str, ...]:
    """The family's first kind of mixer, with its second in every `period`-th layer."""
    return tuple(MIXER_KINDS[family][(layer + 1) % period == 0] for layer in range(layers))


def period_of(family: str, kinds: tuple[str, ...]) -> int | None:
    periods = range(1, len(kinds) + 2)
    return next((n for n in periods if repeating(family, n, len(kinds)) == kinds), None)
