"""Turn gradients into new weights: Muon for the blocks' matrices, AdamW for the rest."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import mlx.core as mx
from mlx.optimizers.optimizers import AdamW
from mlx.utils import tree_flatten, tree_map_with_path, tree_unflatten

from mlxgpt.config import TrainConfig
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays, Model
from mlxgpt.model.build import trainable_weights
from mlxgpt.training.muon import StackedMuon, orthogonalise
from mlxgpt.training.normuon import NorMuon

TABLES = ("tokens.", "positions.", "head.")  # a row for each id, which does not suit Muon
MUONS = {"muon": StackedMuon, "normuon": NorMuon}


class Optimizer:
    """One of MLX's optimisers for each group of weights that share a rule and a shape.

    A group is stacked into one array, so that a GPU launches each kernel once for all layers.
    """

    def __init__(self, weights: Arrays, config: TrainConfig) -> None:
        groups = defaultdict(list)
        # Largest first, so that work can be divided evenly by taking the groups in turn.
        for name, weight in sorted(weights.items(), key=lambda item: (-item[1].size, item[0])):
            table = any(part in name for part in TABLES)
            muon = config.optimizer in MUONS and weight.ndim == 2 and not table
            groups["muon" if muon else "adamw", weight.shape].append(name)
        self.groups: list[tuple[list[str], Any]] = []
        self.muon_groups = defaultdict(list)  # their numbers, by the matrices' shorter side
        for (rule, shape), names in groups.items():
            # Gains and biases do not decay.
            decay = config.weight_decay if len(shape) == 2 else 0.0
            optimizer: Any = AdamW(0.0, [0.9, 0.99], weight_decay=decay, bias_correction=True)
            if rule == "muon":
                optimizer = MUONS[config.optimizer](0.0, momentum=0.9, weight_decay=decay)
                self.muon_groups[min(shape)].append(len(self.groups))
            optimizer.init({"stack": mx.zeros((len(names), *shape))})
            self.groups.append((names, optimizer))
        self.state = {names[0]: optimizer.state for names, optimizer in self.groups}

    def each(self, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        """`map` over the groups. trainer/parallel.py overrides it to use several cores."""
        return list(map(function, *columns))

    def stack(self, arrays: Arrays) -> list[mx.array]:
        """Weights or their gradients, by name, as one array for each group."""
        return self.each(mx.stack, ([arrays[name] for name in names] for names, _ in self.groups))

    def update(self, model: Model, grads: list[mx.array], lr: mx.array) -> None:
        """Replace the model's weights, given the stacked gradients."""
        directions, step = dict(enumerate(grads)), self.groups[0][1].step + 1
        for groups in self.muon_groups.values():
            directions |= self.muon_directions(groups, grads)

        def update_group(group: int, weights: mx.array) -> None:
            names, optimizer = self.groups[group]
            optimizer.state.update(step=step, learning_rate=lr)
            new = optimizer.apply_single(directions[group], weights, optimizer.state["stack"])
            model.update(tree_unflatten(list(zip(names, new, strict=True))))

        self.each(update_group, directions, self.stack(trainable_weights(model)))

    def muon_directions(self, groups: list[int], grads: list[mx.array]) -> dict[int, mx.array]:
        momenta = [self.groups[group][1].with_momentum(grads[group]) for group in groups]
        return dict(zip(groups, orthogonalise(momenta), strict=True))

    def saved(self) -> Arrays:
        return dict(tree_flatten(self.state))

    def restore(self, saved: Arrays) -> None:
        """Take up a saved state, in place, because a compiled step holds on to `state`."""
        shapes = [{name: a.shape for name, a in state.items()} for state in (saved, self.saved())]
        if shapes[0] != shapes[1]:
            raise MlxgptError("The saved optimiser does not match the model. Start a new run.")
        for name, state in tree_map_with_path(lambda path, _: saved[path], self.state).items():
            self.state[name].update(state)
