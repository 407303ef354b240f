"""An estimator whose weights are one NumPy array, which is all that a checkpoint needs."""

from collections.abc import Callable

import numpy as np
import torch
import zuko
from torch import nn

from hpcal.arrays import Floats, Singles
from hpcal.compiled.simd import STRIP
from hpcal.methods.neural import fused
from hpcal.methods.neural.estimators import Estimator, Shape
from hpcal.methods.neural.kernels import BINS
from hpcal.methods.seeding import seeded

VALUES_AT_ONCE = 250_000  # of a layer's results
SETTINGS = 3 * BINS + 1  # of a transform, for each target


def _linear_parts(module: nn.Module) -> list[nn.Linear]:
    return [part for part in module.modules() if isinstance(part, nn.Linear | zuko.nn.Linear)]


def _columns(rows: Floats) -> Singles:
    """(..., n, size) as (size, examples), with n padded to whole strips."""
    *atoms, count, size = rows.shape
    columns = np.zeros((size, *atoms, -(-count // STRIP) * STRIP), np.float32)
    columns[..., :count] = np.moveaxis(rows, -1, 0)
    return columns.reshape(size, -1)


class Network:
    """A new one starts at the standard normal, if it is a flow or a ratio."""

    def __init__(self, shape: Shape, device: str, rng: np.random.Generator) -> None:
        self.shape, self.device = shape, device
        with seeded(rng, "cpu"):
            self.estimator = Estimator(shape)
        parts = _linear_parts(self.estimator)
        self.sizes = [(part.out_features, part.in_features + 1) for part in parts]
        self.weights, self.gradient, self.mask = np.ones(
            (3, sum(rows * columns for rows, columns in self.sizes)), np.float32
        )
        for part, weights, mask in zip(
            parts, self.matrices(self.weights), self.matrices(self.mask), strict=True
        ):
            mask[:, :-1] = getattr(part, "mask", torch.ones(1)).numpy()
            weights[:] = mask * np.c_[part.weight.detach().numpy(), part.bias.detach().numpy()]
        layers = map(
            fused.Layer, self.matrices(self.weights), self.matrices(self.gradient), strict=True
        )
        self._layers = dict(zip(parts, layers, strict=True))
        self._share_weights()
        self._trunk, self._heads = self._layers_of(self.estimator.trunk), self._fusable_heads()
        self.is_fused = bool(self._heads) and device == "cpu"
        self.forget()

    def _fusable_heads(self) -> list[list[fused.Layer]]:
        """The perceptron of each transform, or the ratio's one."""
        head = self.estimator.head
        if self.shape.is_flow:
            return [*map(self._layers_of, head.net.transform.transforms)]
        return [self._layers_of(head)] if self.shape.kind == "ratio" else []

    def _layers_of(self, module: nn.Module) -> list[fused.Layer]:
        return [self._layers[part] for part in _linear_parts(module)]

    def _share_weights(self) -> None:
        """Each parameter becomes a view of one tensor, which on a GPU is a copy."""
        self.estimator.to(self.device)
        self._weights, self._gradient = map(self._tensor, (self.weights, self.gradient))
        self._places: dict[nn.Parameter, torch.Tensor] = {}  # of the gradients
        for part, weights, gradient in zip(
            self._layers, self.matrices(self._weights), self.matrices(self._gradient), strict=True
        ):
            for parameter, columns in (part.weight, slice(-1)), (part.bias, -1):
                parameter.data, self._places[parameter] = weights[:, columns], gradient[:, columns]

    def _back_through(self, module: nn.Module, results: torch.Tensor, by_result: Singles) -> None:
        parameters = list(module.parameters())
        gradients = torch.autograd.grad(results, parameters, self._tensor(by_result))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            self._places[parameter].copy_(gradient)

    def _tensor(self, values: Floats) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def _on_device(self) -> Estimator:
        self._weights.copy_(torch.from_numpy(self.weights))
        return self.estimator

    def matrices(self, flat: Singles) -> list[Singles]:
        """Views of an array like `weights`, one for each layer."""
        views, start = [], 0
        for rows, columns in self.sizes:
            views.append(flat[start : (start := start + rows * columns)].reshape(rows, columns))
        return views

    def forget(self) -> None:
        """Back to the standard normal."""
        for layers in self._heads:
            layers[-1].weights[:] = 0

    def take_over(self, smaller: Network) -> None:
        """Give the same scores. The new units listen, but nothing listens to them yet."""
        for old, new in zip(*(n.matrices(n.weights) for n in (smaller, self)), strict=False):
            rows, columns = old.shape
            new[:rows] = 0
            new[:rows, : columns - 1], new[:rows, -1] = old[:, :-1], old[:, -1]

    def differentiable(
        self, targets: Floats, context: Floats
    ) -> tuple[Singles, Callable[[Singles], None]]:
        """As `scores`, with the function that sets `gradient` from the gradient by them."""
        if self.is_fused:
            return self._fused(targets, context)
        scores = self._on_device()(self._tensor(targets), self._tensor(context))

        def backward(by_score: Singles) -> None:
            self._back_through(self.estimator, scores, by_score)
            np.multiply(self._gradient.cpu().numpy(), self.mask, out=self.gradient)

        return scores.detach().cpu().numpy(), backward

    def _fused(self, targets: Floats, context: Floats) -> tuple[Singles, Callable[[Singles], None]]:
        (atoms, count, _), summary = targets.shape, None
        if self.estimator.summary.readers:
            summary = self.estimator.summary(self._tensor(context))
            context = summary.detach().numpy()
        else:
            context = context[:, : self.shape.features]
        embedded, trunk_back = fused.perceptron(self._trunk, _columns(context))
        # A single context, such as the observations, serves all the targets.
        padded = -(-count // STRIP) * STRIP
        embedded = np.tile(embedded[:, :1], padded) if len(context) < count else embedded
        inputs = _columns(targets), np.tile(embedded, atoms)
        if self.shape.is_flow:
            scores, head_back = fused.flow(self._heads, *inputs, self.shape.base_sd)
        else:
            scores, head_back = fused.ratio(self._heads[0], *inputs)

        def backward(by_score: Singles) -> None:
            by_embedded = head_back(_columns(by_score[..., None])[0])
            by_context = trunk_back(by_embedded.reshape(len(embedded), atoms, -1).sum(axis=1))
            if summary is not None:
                self._back_through(self.estimator.summary, summary, by_context.T[:count])
            self.gradient *= self.mask

        return scores.reshape(atoms, -1)[:, :count], backward

    def scores(self, targets: Floats, context: Floats) -> Floats:
        """(atoms, n) log densities of (atoms, n, targets), each in its context or all in one."""
        atoms, count, size = targets.shape
        widest = max(atoms * self.shape.width, atoms * size * SETTINGS, 2 * self.shape.series)
        step, parts = -(-VALUES_AT_ONCE // widest // STRIP) * STRIP, []
        with torch.no_grad():
            for start in range(0, count, step):
                rows = slice(start, start + step)
                some = context if len(context) == 1 else context[rows]
                parts.append(self.differentiable(targets[:, rows], some)[0])
        return np.concatenate(parts, axis=1, dtype=float)

    def draw(self, count: int, context: Floats, rng: np.random.Generator) -> Floats:
        """(count, n, targets), for n contexts."""
        step = max(4 * VALUES_AT_ONCE // (SETTINGS * self.shape.targets * len(context)), 1)
        with torch.no_grad(), seeded(rng, self.device):
            estimator = self._on_device()
            embedded = estimator.embedded(self._tensor(context))
            sizes = [min(step, count - start) for start in range(0, count, step)]
            sample = self._fused_sample if self.is_fused else estimator.head.sample
            parts = [sample(torch.Size([size]), embedded) for size in sizes]
        return torch.cat(parts).cpu().numpy().astype(float)

    def _fused_sample(self, count: torch.Size, embedded: torch.Tensor) -> torch.Tensor:
        base = self.shape.base_sd * torch.randn(*count, len(embedded), self.shape.targets)
        context = embedded.repeat(*count, 1).numpy()
        inputs = _columns(base.flatten(0, 1).numpy()), _columns(context)
        targets = fused.inverse_flow(self._heads, *inputs, Estimator.MOST_PASSES)
        return torch.from_numpy(targets.T[: len(context)]).reshape(base.shape)
