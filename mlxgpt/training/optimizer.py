"""Turn gradients into new weights: Muon for the blocks' matrices, AdamW for the rest."""

from collections import defaultdict
from typing import Any

import mlx.core as mx
from mlx.optimizers.optimizers import AdamW, Muon
from mlx.utils import tree_flatten, tree_map_with_path, tree_unflatten

from mlxgpt.config import TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.model.build import weights_of
from mlxgpt.model.gpt import Model
from mlxgpt.model.loss import Arrays

MUON_LR_RATIO = 2.5  # Muon's learning rate, as a multiple of AdamW's
TABLES = ("tokens.", "positions.", "head.")  # a row for each id, which does not suit Muon


def orthogonalise(x: mx.array) -> mx.array:
    """Push every singular value of each matrix in a stack towards 1, by Newton-Schulz steps."""
    if x.shape[-2] > x.shape[-1]:
        return orthogonalise(x.swapaxes(-1, -2)).swapaxes(-1, -2)
    x = x * mx.rsqrt((x * x).sum(axis=(-2, -1), keepdims=True) + 1e-20)
    for _ in range(5):
        # x = 3.4445 x - 4.775 G x + 2.0315 G G x, with the constants that Muon's authors tuned.
        gram = x @ x.swapaxes(-1, -2)  # G
        x = mx.addmm(x, mx.addmm(gram, gram, gram, alpha=2.0315, beta=-4.775), x, beta=3.4445)
    return x


class StackedMuon(Muon):
    """MLX's Muon, for a stack of matrices of one shape and with decay kept out of the gradient.

    A step moves every direction of a matrix about equally far, however weak its gradient.
    """

    def apply_single(self, gradient: mx.array, parameter: mx.array, state: Arrays) -> mx.array:
        state["v"] = self.momentum * state["v"] + (1 - self.momentum) * gradient
        # Nesterov momentum: the direction mixes the gradient in once more.
        direction = orthogonalise(self.momentum * state["v"] + (1 - self.momentum) * gradient)
        rows, columns = parameter.shape[-2:]
        lr = self.learning_rate * MUON_LR_RATIO
        # The square root gives a tall matrix's entries as large a step as a square one's.
        step = direction * max(1, rows / columns) ** 0.5 + self.weight_decay * parameter
        return mx.subtract(parameter, lr * step)


class Optimizer:
    """One of MLX's optimisers for each group of weights that share a rule and a shape.

    A group is stacked into one array, so that a GPU launches each kernel once for all layers.
    """

    def __init__(self, weights: Arrays, config: TrainConfig) -> None:
        groups = defaultdict(list)
        # Largest first, so that work can be divided evenly by taking the groups in turn.
        for name, weight in sorted(weights.items(), key=lambda item: (-item[1].size, item[0])):
            table = any(part in name for part in TABLES)
            muon = config.optimizer == "muon" and weight.ndim == 2 and not table
            groups["muon" if muon else "adamw", weight.shape].append(name)
        self.groups: list[tuple[list[str], Any]] = []
        for (rule, shape), names in groups.items():
            # Gains and biases do not decay.
            decay = config.weight_decay if len(shape) == 2 else 0.0
            optimizer = (
                StackedMuon(0.0, momentum=0.9, weight_decay=decay)
                if rule == "muon"
                else AdamW(0.0, [0.9, 0.99], weight_decay=decay, bias_correction=True)
            )
            optimizer.init({"stack": mx.zeros((len(names), *shape))})
            self.groups.append((names, optimizer))
        self.state = {names[0]: optimizer.state for names, optimizer in self.groups}

    def stack(self, arrays: Arrays) -> list[mx.array]:
        """Weights or their gradients, by name, as one array for each group."""
        return [mx.stack([arrays[name] for name in names]) for names, _ in self.groups]

    def update(self, model: Model, grads: list[mx.array], lr: mx.array) -> None:
        """Replace the model's weights, given the stacked gradients."""
        for group, weights in enumerate(self.stack(weights_of(model))):
            model.update(tree_unflatten(self.update_group(group, weights, grads[group], lr)))

    def update_group(self, group: int, weights: mx.array, grads: mx.array, lr: mx.array) -> Arrays:
        names, optimizer = self.groups[group]
        optimizer.learning_rate = lr
        new = optimizer.apply_gradients({"stack": grads}, {"stack": weights})["stack"]
        return dict(zip(names, new, strict=True))

    def saved(self) -> Arrays:
        return dict(tree_flatten(self.state))

    def restore(self, saved: Arrays) -> None:
        """Take up a saved state, in place, because a compiled step holds on to `state`."""
        shapes = [{name: a.shape for name, a in state.items()} for state in (saved, self.saved())]
        if shapes[0] != shapes[1]:
            raise MlxgptError("The saved optimiser does not match the model. Start a new run.")
        for name, state in tree_map_with_path(lambda path, _: saved[path], self.state).items():
            self.state[name].update(state)
