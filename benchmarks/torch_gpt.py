"""The baseline: a plain PyTorch GPT, written the way its documentation suggests.

Run as a script, it follows nanoGPT's recipe for a CPU and prints its held-out bits per byte:

    python benchmarks/torch_gpt.py TEXT
"""

import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "mps" if torch.backends.mps.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self, width: int, heads: int, mlp_width: int, family: str) -> None:
        super().__init__()
        self.heads, self.modern = heads, family == "modern"
        bias = family == "mini"
        self.attention_norm, self.mlp_norm = norm(width, family), norm(width, family)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Identity() if family == "mini" else nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, mlp_width * (2 if self.modern else 1), bias=bias)
        self.down = nn.Linear(mlp_width, width, bias=bias)
        if self.modern:
            self.q_norm, self.k_norm = norm(width // heads, family), norm(width // heads, family)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        if self.modern:
            q, k = rotate(self.q_norm(q), cos, sin), rotate(self.k_norm(k), cos, sin)
        gathered = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.output(gathered.transpose(1, 2).flatten(2))
        hidden = self.up(self.mlp_norm(x))
        if self.modern:
            gate, value = hidden.chunk(2, dim=-1)
            return x + self.down(functional.silu(gate) * value)
        return x + self.down(functional.gelu(hidden))


def norm(width: int, family: str) -> nn.Module:
    return nn.RMSNorm(width) if family == "modern" else nn.LayerNorm(width, bias=family == "mini")


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class GPT(nn.Module):
    """`family` is mlxgpt's "mini" or "modern", or "nanogpt": GPT-2 without biases."""

    def __init__(
        self,
        family: str,
        vocab_size: int,
        context: int,
        width: int,
        layers: int,
        heads: int,
        mlp_width: int,
    ) -> None:
        super().__init__()
        self.context = context
        self.tokens = nn.Embedding(vocab_size, width)
        self.positions = None if family == "modern" else nn.Embedding(context, width)
        self.blocks = nn.ModuleList(Block(width, heads, mlp_width, family) for _ in range(layers))
        self.norm = norm(width, family)
        self.head = nn.Linear(width, vocab_size, bias=False)
        if family != "mini":
            self.head.weight = self.tokens.weight
        half = width // heads // 2
        angles = torch.arange(context)[:, None] * 10_000 ** (-torch.arange(half) / half)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                writes = name.endswith(("output.weight", "down.weight"))
                nn.init.normal_(weight, std=0.02 / math.sqrt(2 * layers if writes else 1))

    def forward(self, ids: Tensor, last_only: bool = False) -> Tensor:
        length = ids.shape[1]
        x = self.tokens(ids)
        if self.positions is not None:
            x = x + self.positions.weight[:length]
        for block in self.blocks:
            x = block(x, self.cos[:length], self.sin[:length])
        return self.head(self.norm(x[:, -1:] if last_only else x))


def adamw(model: GPT) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.99), fused=True)


def loss_of(model: GPT, windows: Tensor) -> Tensor:
    logits = model(windows[:, :-1])
    return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def update(
    model: GPT,
    optimizer: torch.optim.Optimizer,
    windows: Tensor,
    loss_of: Callable[[GPT, Tensor], Tensor] = loss_of,
) -> Tensor:
    loss = loss_of(model, windows)
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss


@torch.inference_mode()
def sample(model: GPT, ids: Tensor, count: int, temperature: float = 0.8) -> Tensor:
    """With no cache: every token reads its whole window again."""
    for _ in range(count):
        logits = model(ids[:, -model.context :], last_only=True)[:, 0] / temperature
        ids = torch.cat([ids, torch.multinomial(logits.softmax(-1), 1)], dim=1)
    return ids


@torch.inference_mode()
def bits_per_byte(model: GPT, ids: Tensor) -> float:
    """For a model of single bytes. `ids` starts one byte before the text to score."""
    whole = ids.unfold(0, model.context + 1, model.context)
    batches = [*whole.split(64), ids[len(whole) * model.context :][None]]
    nats = sum(loss_of(model, b).item() * b[:, 1:].numel() for b in batches if b.shape[1] > 1)
    return nats / (len(ids) - 1) / math.log(2)


def nanogpt_recipe(text: bytes, steps: int = 2000, warm_up: int = 100) -> dict[str, float]:
    """4 layers, 4 heads, width 128, context 64, batch 12, AdamW from 1e-3 down to 1e-4."""
    torch.manual_seed(0)
    alphabet, ids = torch.tensor(list(text)).unique(return_inverse=True)
    ids, cut = ids.to(DEVICE), int(len(ids) * 0.9)
    windows = ids[:cut].unfold(0, 65, 1)
    model = GPT("nanogpt", len(alphabet), 64, 128, 4, 4, 512).to(DEVICE)
    optimizer, started = adamw(model), time.perf_counter()
    for step in range(steps):
        cosine = (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2
        rate = 1e-3 * (step + 1) / (warm_up + 1) if step < warm_up else 1e-4 + 9e-4 * cosine
        for group in optimizer.param_groups:
            group["lr"] = rate
        update(model, optimizer, windows[torch.randint(len(windows), (12,))])
    quality = bits_per_byte(model, ids[cut - 1 :])
    return {"bits_per_byte": quality, "training_seconds": time.perf_counter() - started}


if __name__ == "__main__":
    print(json.dumps(nanogpt_recipe(Path(sys.argv[1]).read_bytes())))
