"""sbi's estimators, as hpcal shapes them. Their inputs come standardised."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from sbi.neural_nets import MDNConfig, MLPClassifierConfig
from sbi.neural_nets.net_builders import build_zuko_maf
from torch import Tensor, nn
from zuko.transforms import ComposedTransform, MonotonicAffineTransform, MonotonicRQSTransform

from hpcal.methods.neural.fused import LOG_ROOT_TWO_PI
from hpcal.methods.neural.kernels import BINS

WINDOW = 16  # values
COARSENING = 4  # from one time scale to the next
WINDOW_UNITS = 32
STATISTICS_PER_SCALE = 16


@dataclass(frozen=True)
class Shape:
    kind: str  # "nsf", "maf", "mdn", "ratio" or "classifier"
    targets: int
    features: int
    series: int = 0  # the length of one that follows the features in the context
    width: int = 32
    transforms: int = 2
    base_sd: float = 1.0  # of the normal distribution that a flow transforms

    @property
    def is_flow(self) -> bool:
        return self.kind in ("nsf", "maf")


def _perceptron(*sizes: int) -> nn.Sequential:
    layers = ((nn.Linear(before, after), nn.SiLU()) for before, after in pairwise(sizes))
    return nn.Sequential(*[module for pair in layers for module in pair][:-1])


class SeriesSummary(nn.Module):
    """At each time scale, one small network reads every window, and its results are averaged.

    That gives statistics such as variances and autocorrelations, wherever in the series they show.
    What happens at fixed times is in the features, which pass through.
    """

    def __init__(self, features: int, length: int) -> None:
        super().__init__()
        self.features, self.readers = features, nn.ModuleList()
        while length >= WINDOW:
            self.readers.append(
                _perceptron(WINDOW, WINDOW_UNITS, WINDOW_UNITS, STATISTICS_PER_SCALE)
            )
            length //= COARSENING
        self.size = features + STATISTICS_PER_SCALE * len(self.readers)

    def forward(self, context: Tensor) -> Tensor:
        statistics, series = [context[:, : self.features]], context[:, self.features :]
        for reader in self.readers:
            hidden = reader[:-1](series.unfold(1, WINDOW, WINDOW))
            statistics.append(reader[-1](hidden.mean(dim=1)))
            series = series.unfold(1, COARSENING, COARSENING).mean(dim=2)
        return torch.cat(statistics, dim=1)


def _scaled_spline(shift: Tensor, scale: Tensor, *knots: Tensor) -> ComposedTransform:
    """A spline alone would need most of its bins to follow a narrow posterior about."""
    return ComposedTransform(MonotonicAffineTransform(shift, scale), MonotonicRQSTransform(*knots))


class Estimator(nn.Module):
    """Scores a target, given a context. Its weights come from torch's global generator."""

    MOST_PASSES = 6  # through a transform, to draw from it

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, self.summary = shape, SeriesSummary(shape.features, shape.series)
        self.trunk = _perceptron(self.summary.size, shape.width, shape.width, shape.width)
        self.head = self._head()

    def _head(self) -> nn.Module:
        shape = self.shape
        examples = torch.zeros(2, shape.targets), torch.zeros(2, shape.width)
        options: dict[str, Any] = {"z_score_input": "none", "z_score_condition": "none"}
        if shape.kind == "classifier":
            return nn.Linear(shape.width, 1)
        if shape.kind == "mdn":
            return MDNConfig(hidden_features=shape.width, **options).build(*examples)
        if shape.kind == "ratio":
            config = MLPClassifierConfig(
                hidden_features=shape.width, norm_layer=nn.Identity, **options
            )
            classifier = config.build(*examples)
            classifier.net[2] = classifier.net[5] = nn.SiLU()
            return classifier
        extras: dict[str, Any] = {"activation": nn.SiLU, "passes": self.MOST_PASSES}
        if shape.kind == "nsf":
            knots = [(BINS,), (BINS,), (BINS - 1,)]
            extras |= {"univariate": _scaled_spline, "shapes": [(), (), *knots]}
        flow = build_zuko_maf(*examples, "none", "none", [shape.width], shape.transforms, **extras)
        flow.net.base.scale.fill_(shape.base_sd)
        return flow

    def embedded(self, context: Tensor) -> Tensor:
        return self.trunk(self.summary(context))

    def forward(self, targets: Tensor, context: Tensor) -> Tensor:
        """(atoms, n, targets) and (n, context) give (atoms, n) log densities.

        A ratio's is not normalised, and a classifier's target is 1 or -1.
        """
        embedded = self.embedded(context)
        if self.shape.kind == "classifier":
            return nn.functional.logsigmoid(targets * self.head(embedded))[..., 0]
        if self.shape.kind == "ratio":
            logits = self.head(targets, embedded.expand(*targets.shape[:2], -1))
            return logits - torch.sum(targets**2 / 2 + LOG_ROOT_TWO_PI, dim=-1)
        return self.head.log_prob(targets, embedded)
