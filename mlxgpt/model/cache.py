"""One layer's keys and values so far, so that sampling computes each position only once."""

import mlx.core as mx

KV = tuple[mx.array, mx.array]  # keys and values, each (B, H, S, D)


class KVCache:
    """Grows with the text."""

    mask = None  # It holds nothing but the past, so the causal mask will do.

    def __init__(self) -> None:
        self.kv: KV | None = None

    @property
    def length(self) -> int:
        return self.kv[0].shape[2] if self.kv else 0

    def extend(self, k: mx.array, v: mx.array) -> KV:
        if self.kv:
            k, v = mx.concatenate([self.kv[0], k], 2), mx.concatenate([self.kv[1], v], 2)
        self.kv = k, v
        return self.kv


class FixedCache:
    """Has its full size from the start. Shapes then never change, so a pass is compiled once.

    `mask` is (T, S), and hides the slots that are still empty as well as the future.
    """

    def __init__(self, kv: KV | None, length: mx.array, mask: mx.array) -> None:
        self.kv, self.length, self.mask = kv, length, mask

    def extend(self, k: mx.array, v: mx.array) -> KV:
        shape = (*k.shape[:2], self.mask.shape[1], k.shape[3])
        keys, values = self.kv or (mx.zeros(shape, k.dtype), mx.zeros(shape, v.dtype))
        at = self.length[None]
        self.kv = mx.slice_update(keys, k, at, [2]), mx.slice_update(values, v, at, [2])
        return self.kv


Cache = KVCache | FixedCache
