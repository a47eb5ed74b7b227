"""Small random models, and how far the device's results on them are from the reference's."""

import math
import random
from dataclasses import replace
from typing import Any, cast

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from mlxgpt import reference, reference_optimizer
from mlxgpt.backend.device import on_gpu
from mlxgpt.backend.forms import FORMS, Equation, current_form, use_form
from mlxgpt.config import ModelConfig, RopeScaling, SampleConfig, TrainConfig
from mlxgpt.distributed.world import World
from mlxgpt.generation.engine import Engine
from mlxgpt.generation.request import Request
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import assemble, model_from, new_model, trainable_weights, weights_of
from mlxgpt.model.gpt import GPT
from mlxgpt.model.loss import next_token_loss
from mlxgpt.model.quantized import quantize
from mlxgpt.presets import PRESETS
from mlxgpt.records import Json
from mlxgpt.tokens.windows import Batch
from mlxgpt.trainer.parallel import CompiledStep
from mlxgpt.training.step import Sums, loss_and_grads

# Metal has one attention kernel for up to 8 positions and another for more.
SHORT, LONG = 6, 19
ROWS = 4  # so that a CPU's two lanes each get more than one
RATE = 0.01
# What published models of these families have, and ours do not.
OPEN_MODELS: dict[str, Json] = {
    "llama": {
        **{"heads": 4, "kv_heads": 2, "head_dim": 64, "tied_head": False, "norm_epsilon": 1e-3},
        **{"rope_base": 500.0, "rope_scaling": RopeScaling(8, 1, 4, 64)},
    },
    "qwen2": {"kv_heads": 1},
}
Float64Arrays = dict[str, np.ndarray]


def batch_of(rows: np.ndarray) -> Batch:
    inputs, targets = rows[:, :-1].astype(np.int32), rows[:, 1:].astype(np.int32)
    weights, seeds = np.ones(inputs.shape, np.float32), np.arange(len(rows), dtype=np.uint32)
    return {"inputs": inputs, "targets": targets, "weights": weights, "seeds": seeds}


def in_float64(arrays: Arrays) -> Float64Arrays:
    return {name: np.array(array).astype(np.float64) for name, array in arrays.items()}


def batch_on_device(rows: np.ndarray) -> Arrays:
    return {name: mx.array(array) for name, array in batch_of(rows).items()}


def mean_grads(sums: Sums) -> Float64Arrays:
    return in_float64({name: grad / sums[2] for name, grad in sums[1].items()})


def worst_error(found: Float64Arrays, expected: Float64Arrays) -> float:
    """Of any array, relative to its size."""
    norm = np.linalg.norm
    return float(np.max([norm(found[n] - array) / norm(array) for n, array in expected.items()]))


class Trial:
    """A small model with random weights. Fresh ones would hide mistakes behind zeros and ones."""

    def __init__(self, family: str, **settings: Any) -> None:
        # Heads 64 wide take Metal's fused attention. mini's narrow ones take its other path.
        heads = 8 if family == "mini" else 2
        settings = {"heads": heads} | OPEN_MODELS.get(family, {}) | settings
        self.config = ModelConfig(family, 53, 21, width=128, layers=2, mlp_width=40, **settings)
        self.random = np.random.default_rng(0)
        self.weights = {
            name: self.random.normal(
                name.endswith(("norm.weight", "after.weight")), 0.1, weight.shape
            )
            for name, weight in weights_of(new_model(self.config)).items()
        }
        self.rows = self.random.integers(self.config.vocab_size, size=(ROWS, LONG), dtype=np.int32)

    def model(self) -> GPT:
        return cast(GPT, model_from(self.config, tree_map(mx.array, self.weights)))

    def step(self, config: TrainConfig) -> CompiledStep:
        return CompiledStep(self.model(), next_token_loss, config, ROWS, World())

    def error_in(self, logits: mx.array) -> float:
        rows = self.rows[: len(logits)]
        expected = np.stack([reference.logits(self.weights, self.config, ids) for ids in rows])
        return float(np.abs(np.array(logits) - expected).max() / np.abs(expected).max())

    def logits_error(self) -> float:
        return self.error_in(self.model()(mx.array(self.rows)))

    def cache_error(self) -> float:
        """As in sampling: a prompt, then a token at a time."""
        model, logits = self.model(), []
        cache = model.new_cache()
        for piece in mx.split(mx.array(self.rows[:1]), list(range(SHORT, LONG)), axis=1):
            with use_form(current_form(decoding=int(piece.size == 1))):
                logits.append(model(piece, cache.advance(piece.size)))
        return self.error_in(mx.concatenate(logits, axis=1))

    def form_error(self, name: str, faster: Equation, one_token: bool) -> float:
        """The model with this one faster form, against the model as written."""
        results = []
        for form in (FORMS["written"] | {name: faster}, FORMS["written"]):
            with use_form(form):
                model, batch = self.model(), batch_on_device(self.rows[:2])
                if one_token:
                    cache, ids = model.new_cache(), batch["inputs"][0, :SHORT, None, None]
                    logits = mx.concatenate([model(token, cache.advance(1)) for token in ids])
                    results.append(in_float64({"logits": logits}))
                else:
                    loss, grads, _ = loss_and_grads(model, next_token_loss, batch)
                    results.append(in_float64(grads | {"loss": loss}))
        return worst_error(*results)

    def gradients(self, weights: Float64Arrays, rows: np.ndarray) -> Float64Arrays:
        """The device's, in float32 and not compiled."""
        model = model_from(self.config, tree_map(mx.array, weights))
        return mean_grads(loss_and_grads(model, next_token_loss, batch_on_device(rows)))

    def gradient_error(self) -> float:
        """Each weight array's gradient along a random direction, against finite differences."""
        errors = []
        for rows in (self.rows[:2], self.rows[2:, :SHORT]):
            for name, gradient in self.gradients(self.weights, rows).items():
                direction = self.random.normal(size=gradient.shape)
                slopes = [
                    reference.derivative(self.weights, self.config, r, name, direction)
                    for r in rows
                ]
                # Along a random direction, a slope is about as large as the gradient is long.
                size = max(float(np.linalg.norm(gradient)), 1e-3)
                errors.append(abs(np.vdot(gradient, direction) - np.mean(slopes)) / size)
        return float(np.max(errors))

    def step_error(self, optimizer: str) -> float:
        """Three compiled steps: each one's loss, and the change that it makes to the weights."""
        config = TrainConfig(optimizer=optimizer)
        step, oracle, errors = self.step(config), reference_optimizer.Optimizer(config), []
        for _ in range(3):
            rows = self.random.integers(self.config.vocab_size, size=self.rows.shape)
            before = in_float64(weights_of(step.model))
            loss, _ = step(batch_of(rows), RATE)
            after = in_float64(weights_of(step.model))
            expected = oracle.changes(before, self.gradients(before, rows), RATE)
            errors.append(worst_error({n: after[n] - before[n] for n in after}, expected))
            losses = [reference.loss(before, self.config, ids) for ids in rows]
            errors.append(abs(float(loss) - float(np.mean(losses))))
        return float(np.max(errors))

    def bfloat16_error(self) -> float:
        """Gradients in bfloat16, compiled on a GPU, against those in float32."""
        step = self.step(TrainConfig(precision="bfloat16"))
        sums = (step.compiled_sums if on_gpu() else step.sums)(batch_on_device(self.rows))
        return worst_error(mean_grads(sums), self.gradients(self.weights, self.rows))

    def sampler_error(self) -> float:
        """How far the engine's random numbers fall outside the tokens that it drew.

        Texts of three lengths run as one batch, and end at different steps. The last goes on
        alone past the context. The reference ranks and cuts off the tokens by itself.
        """
        context, errors = self.config.context, [0.0]
        requests = [
            Request(self.rows[n, : SHORT - n].tolist(), SampleConfig(count, 1, top_k=9, seed=n))
            for n, count in enumerate((4, 9, 30))
        ]
        for request in Engine(self.model()).run(requests):
            window, rng = request.prompt, random.Random(request.config.seed)
            for token in request.ids:
                logits = reference.logits(self.weights, self.config, window)[-1]
                probs = reference.softmax(np.where(logits >= np.sort(logits)[-9], logits, -np.inf))
                end, uniform = probs[: token + 1].sum(), rng.random()
                errors += [end - probs[token] - uniform, uniform - end]
                window = [*window, token]
                window = window[-(context - context // 4) :] if len(window) > context else window
        return float(np.max(errors))


class AdapterTrial(Trial):
    """Random adapters over quantised weights. The reference unpacks and merges them by itself."""

    def __init__(self) -> None:
        super().__init__("llama")
        self.config = replace(self.config, bits=4, lora=3, lora_tokens=(1, 7, 30))
        self.frozen = quantize(tree_map(mx.array, self.weights), 4)
        self.adapter = {
            name: mx.array(self.random.normal(0, 0.05, weight.shape))
            for name, weight in trainable_weights(new_model(self.config)).items()
        }
        stored = in_float64(weights_of(self.model()))
        self.weights = reference.with_lora(reference.unpacked(stored, 4), self.config)

    def model(self) -> GPT:
        return cast(GPT, assemble(self.config, self.frozen, self.adapter, mx.float32))


def orthogonalise_error(faster: Equation) -> float:
    """This faster form against the equation as written, on a tall matrix and a wide one."""
    matrix, results = mx.random.normal((48, 20), key=mx.random.key(0)), []
    for orthogonalise in (faster, FORMS["written"]["orthogonalise"]):
        tall, wide = orthogonalise([matrix[None], matrix.T[None]])
        results.append(in_float64({"tall": tall, "wide": wide}))
    return worst_error(*results)


def initial_loss_error() -> float:
    """An untrained model should find all V tokens equally likely, which costs ln V."""
    config = PRESETS["mini"].model
    rows = np.random.default_rng(0).integers(config.vocab_size, size=(16, config.context + 1))
    model = cast(GPT, new_model(config))
    total, count = next_token_loss(model, batch_on_device(rows))
    return abs(float(total / count) - math.log(config.vocab_size))


def spare_memory(tokens: int = 4000, heads: int = 45) -> float:
    """The most GB that MLX holds besides the weights and the live cache, during a long reply.

    The model is one thin block. With 45 heads its cache is as large as SmolLM2-135M's.
    """
    config = ModelConfig("llama", 53, tokens + 1, 16, 1, heads, mlp_width=16, head_dim=128)
    model = cast(GPT, new_model(config))
    mx.eval(model.parameters())
    mx.clear_cache()
    engine, before, most = Engine(model), mx.get_active_memory(), 0
    for _ in engine.follow(Request([0], SampleConfig(tokens, temperature=0))):
        mx.synchronize()
        live = engine.batch.cache.nbytes + engine.scheduler.prefixes.nbytes
        most = max(most, mx.get_active_memory() + mx.get_cache_memory() - before - live)
    return most / 1e9
