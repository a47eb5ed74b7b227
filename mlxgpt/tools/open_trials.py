"""Trials of what tuning an open model needs: mixers, the loss in pieces, and the memory plan."""

from dataclasses import replace
from typing import cast

import mlx.core as mx
import numpy as np

from mlxgpt import reference
from mlxgpt.config import ModelConfig, TrainConfig
from mlxgpt.mixing import Mixing, repeating
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import assemble, new_model, trainable_weights, weights_of
from mlxgpt.model.delta_net import CHUNK
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import next_token_loss
from mlxgpt.model.pieces import in_pieces, text_loss
from mlxgpt.planning.forecast import program_bytes
from mlxgpt.tools.trials import (
    AdapterTrial,
    Trial,
    batch_of,
    batch_on_device,
    in_float64,
    mean_grads,
    worst_error,
)
from mlxgpt.trainer.machine import Machine
from mlxgpt.training.step import loss_and_grads

# The window is shorter than a trial's texts, and all sizes differ.
MIXINGS = {
    "gemma3": Mixing((), window=5, window_rope_base=30.0, rope_factor=2.0),
    "lfm2": Mixing((), kernel=3),
    "qwen3_5": Mixing(
        (), rotary_dim=16, kernel=4, key_heads=2, value_heads=6, key_dim=8, value_dim=12
    ),
    "smollm3": Mixing(()),
}


def mixed_trial(family: str) -> Trial:
    """One layer of each of the family's mixers."""
    mixing = replace(MIXINGS[family], kinds=repeating(family, 2, 2))
    return Trial(family, mixing=mixing, kv_heads=1, rope_base=500.0)


def chunks_error() -> float:
    """A text of several of the DeltaNet's chunks, of which the last is not full."""
    trial = mixed_trial("qwen3_5")
    trial.config = replace(trial.config, context=(length := 2 * CHUNK + 9))
    trial.rows = trial.random.integers(trial.config.vocab_size, size=(1, length), dtype=np.int32)
    return trial.logits_error()


def pieces_error(trial: Trial) -> float:
    """The loss and its gradients in uneven pieces, against the same in one."""

    def loss_in_pieces(model: GPT, batch: Arrays) -> tuple[mx.array, mx.array]:
        losses = in_pieces(model, model.hidden_states(batch["inputs"]), batch["targets"], size=7)
        return losses.sum(), batch["weights"].sum()

    results = []
    for loss_fn in (loss_in_pieces, next_token_loss):
        loss, grads, _ = loss_and_grads(trial.model(), loss_fn, batch_on_device(trial.rows[:2]))
        results.append(in_float64(grads | {"loss": loss}))
    return worst_error(*results)


def adapter_gradient_error(trial: AdapterTrial) -> float:
    """Along a random direction of the whole adapter, against finite differences."""
    model, ids = trial.model(), trial.rows[0]
    held = reference.unpacked(in_float64(weights_of(model)), 4)
    grads = mean_grads(loss_and_grads(model, next_token_loss, batch_on_device(ids[None])))
    direction = {name: trial.random.normal(size=grad.shape) for name, grad in grads.items()}

    def loss_at(step: float) -> float:
        moved = held | {name: held[name] + step * way for name, way in direction.items()}
        return reference.loss(reference.with_lora(moved, model.config), model.config, ids)

    slope = sum(np.vdot(grads[name], way) for name, way in direction.items())
    size = np.sqrt(sum(np.vdot(grad, grad) for grad in grads.values()))
    return float(abs(slope - (loss_at(1e-7) - loss_at(-1e-7)) / 2e-7) / size)


def plan_use(length: int = 1024) -> float:
    """The share of the arrays' planned memory that two steps of LoRA take, at their peak."""
    mixing = replace(MIXINGS["qwen3_5"], kinds=repeating("qwen3_5", 2, 2), key_dim=64, value_dim=64)
    plain = ModelConfig("qwen3_5", 100_000, length, 256, 2, 4, 1024, mixing=mixing)
    config, training = replace(plain, lora=8), TrainConfig(batch_size=2, optimizer="adamw")
    mx.clear_cache()
    before, machine = mx.get_active_memory(), Machine()
    model = assemble(config, weights_of(new_model(plain)), trainable_weights(new_model(config)))
    plan = machine.plan(config, training)
    update = machine.step_for(cast(GPT, model), text_loss, training, plan)
    rows = np.random.default_rng(0).integers(config.vocab_size, size=(2, length + 1))
    with machine.reserved(plan):
        mx.reset_peak_memory()
        for _ in range(2):
            mx.eval(update(batch_of(rows), 1e-4), update.state)
    return float(mx.get_peak_memory() - before) / (plan.peak - program_bytes(config))
