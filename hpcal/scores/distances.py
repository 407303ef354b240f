"""How far apart two samples are. Each is (draws, quantities)."""

import warnings

import numpy as np
from scipy.spatial.distance import jensenshannon

from hpcal.arrays import Floats, Integers

BINS = 100
FENCE = 3  # times the quartiles' distance, which is 4.7 sds out in a normal sample
MOST_DRAWS, MOST_CLASSIFIED = 100_000, 4000  # of each sample
FOLDS = 5
WIDEST_LAYER = 128
SHUFFLES = 5


def _without_strays(values: Floats) -> Floats:
    """Their range. One far draw, such as a chain's start, would put all the others in one bin."""
    low, high = np.quantile(values, [0.25, 0.75])
    return np.clip(
        [values.min(), values.max()], low - FENCE * (high - low), high + FENCE * (high - low)
    )


def histogram_scores(first: Floats, second: Floats) -> Floats:
    """(2, quantities): each marginal's Jensen-Shannon distance in base 2, and its overlap."""
    scores = []
    for pair in zip(first.T, second.T, strict=True):
        ends = np.ravel([*map(_without_strays, pair)])
        edges = np.histogram_bin_edges(ends, BINS)
        p, q = (np.histogram(x.clip(*edges[[0, -1]]), edges)[0] / len(x) for x in pair)
        scores.append([jensenshannon(p, q, base=2), np.minimum(p, q).sum()])
    return np.transpose(scores)


def _groups(points: Floats) -> Integers:
    """Chains and abc repeat draws, and copies must stay together."""
    return np.unique(points, axis=0, return_inverse=True)[1].ravel()


def scores_by_chance(first: Floats, second: Floats, rng: np.random.Generator) -> Floats:
    """(2,): the mean of those, for samples like these that come from one distribution."""
    pooled = np.r_[first, second]
    groups = np.r_[_groups(first), len(first) + _groups(second)]
    sizes, scores = np.bincount(groups), []
    for _ in range(SHUFFLES):
        # Each distinct draw, with its copies, takes the place of another.
        places = rng.permutation(np.unique(groups, return_index=True)[1])
        shuffled = pooled[np.repeat(places, sizes[sizes > 0])]
        scores.append(histogram_scores(*np.split(shuffled, [len(first)])).mean(axis=1))
    return np.mean(scores, axis=0)


def c2st(first: Floats, second: Floats, rng: np.random.Generator) -> float:
    """A classifier's accuracy at telling them apart, on held-out draws (Lopez-Paz and Oquab 2017).

    It sees whitened draws and their squares, so that a thin ridge or a width is quickly learned.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import GroupKFold, cross_val_score
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import StandardScaler

    count = min(len(first), len(second), MOST_CLASSIFIED)
    points = np.concatenate([rng.choice(each, count, replace=False) for each in (first, second)])
    groups, is_second = _groups(points), np.arange(2 * count) >= count
    axes, sizes, _ = np.linalg.svd(StandardScaler().fit_transform(points), full_matrices=False)
    white = axes[:, sizes >= 1e-10 * sizes[0]] * np.sqrt(len(points))
    layers = (min(max(10 * points.shape[1], 40), WIDEST_LAYER),) * 2
    network = MLPClassifier(
        layers, learning_rate_init=0.01, early_stopping=True, max_iter=100, random_state=0
    )
    folds = GroupKFold(min(FOLDS, groups.max() + 1), shuffle=True, random_state=0)
    features = np.c_[white, np.log1p(white**2)].astype(np.float32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return float(cross_val_score(network, features, is_second, groups=groups, cv=folds).mean())
