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
    """Has room for positions to come. Shapes then seldom change, so a pass is seldom compiled.

    `mask` is (T, S), and hides the slots that are still empty as well as the future.
    """

    def __init__(self, kv: KV | None, length: mx.array, mask: mx.array) -> None:
        self.kv, self.length, self.mask = kv, length, mask

    def extend(self, k: mx.array, v: mx.array) -> KV:
        empty = mx.zeros((*k.shape[:2], 0, k.shape[3]), k.dtype)
        keys, values = (resized(x, self.mask.shape[1]) for x in self.kv or (empty, empty))
        at = self.length[None]
        self.kv = mx.slice_update(keys, k, at, [2]), mx.slice_update(values, v, at, [2])
        return self.kv


def resized(x: mx.array, size: int) -> mx.array:  # (B, H, any, D) -> (B, H, size, D)
    if size <= x.shape[2]:
        return x if size == x.shape[2] else x[:, :, :size]
    return mx.pad(x, [(0, 0), (0, 0), (0, size - x.shape[2]), (0, 0)])


Cache = KVCache | FixedCache
