"""SOAP (Vyas et al. 2024): Adam, in the principal axes of each layer's past gradients."""

from dataclasses import dataclass, replace

import numpy as np

from hpcal.arrays import Singles
from hpcal.methods.neural.network import Network

MOMENTUM, SQUARES_MEMORY, AXES_MEMORY = 0.93, 0.99, 0.97
LONGEST_GRADIENT = 5.0
LONGEST_TURNED = 260  # a longer side of a layer keeps its own axes


@dataclass(frozen=True)
class Side:
    """The rows or the columns of a layer."""

    products: Singles  # a running sum of the gradient's outer products
    axes: Singles

    @staticmethod
    def of(size: int) -> Side | None:
        identity = np.eye(size, dtype=np.float32)
        return Side(0 * identity, identity) if size <= LONGEST_TURNED else None


@dataclass(frozen=True)
class Optimiser:
    """Its arrays change in place, so a state's own is `copied` first."""

    mean: Singles  # like the weights, but along the axes; as are the squares
    squares: Singles
    rows: tuple[Side | None, ...]
    columns: tuple[Side | None, ...]

    @staticmethod
    def of(network: Network) -> Optimiser:
        rows, columns = (tuple(map(Side.of, sizes)) for sizes in zip(*network.sizes, strict=True))
        return Optimiser(0 * network.mask, 0 * network.mask, rows, columns)

    def copied(self) -> Optimiser:
        rows, columns = (
            tuple(side and Side(side.products.copy(), side.axes.copy()) for side in sides)
            for sides in (self.rows, self.columns)
        )
        return replace(
            self, mean=self.mean.copy(), squares=self.squares.copy(), rows=rows, columns=columns
        )

    def step(self, network: Network, number: int, rate: float) -> None:
        """Steps count from 1. This uses up the network's gradient."""
        gradient = network.gradient
        if not np.isfinite(length := np.linalg.norm(gradient)):
            return
        gradient *= LONGEST_GRADIENT / max(float(length), LONGEST_GRADIENT)
        layers = list(zip(network.matrices(gradient), self.rows, self.columns, strict=True))
        if number % 2:
            for layer, rows, columns in layers:
                _remember(rows, layer)
                _remember(columns, layer.T)
        if number in (3, 10, 20, 40, 70) or number % 100 == 0:
            self._turn(network)
        for layer, rows, columns in layers:
            turned = rows.axes.T @ layer if rows else layer
            layer[:] = turned @ columns.axes if columns else turned

        self.mean[:] += (1 - MOMENTUM) * (gradient - self.mean)
        self.squares[:] += (1 - SQUARES_MEMORY) * (gradient**2 + 1e-14 - self.squares)
        np.divide(self.mean, np.sqrt(self.squares), out=gradient)
        for layer, rows, columns in layers:
            turned = rows.axes @ layer if rows else layer
            layer[:] = turned @ columns.axes.T if columns else turned
        rate *= (1 - SQUARES_MEMORY**number) ** 0.5 / (1 - MOMENTUM**number)
        network.weights -= rate * gradient * network.mask

    def _turn(self, network: Network) -> None:
        moments = map(network.matrices, (self.mean, self.squares))
        for mean, squares, rows, columns in zip(*moments, self.rows, self.columns, strict=True):
            _turn_side(rows, mean, squares)
            _turn_side(columns, mean.T, squares.T)


def _remember(side: Side | None, gradient: Singles) -> None:
    if side:
        side.products[:] = AXES_MEMORY * side.products + gradient @ gradient.T.copy()


def _turn_side(side: Side | None, mean: Singles, squares: Singles) -> None:
    if side:
        axes = np.linalg.eigh(side.products.astype(float))[1].astype(np.float32)
        turn = axes.T @ side.axes
        side.axes[:], mean[:], squares[:] = axes, turn @ mean, turn**2 @ squares
