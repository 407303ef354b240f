"""Rank-normalised split R-hat and effective sample size (Vehtari et al. 2021).

Draws are (chain, draw, parameter). ArviZ gives the same figures, but takes longer to import than a
whole sampling takes.
"""

import numpy as np
from scipy.special import ndtri

from hpcal.arrays import Floats


def _split(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Floats) -> Floats:
    def mean_ranks(values: Floats) -> Floats:
        _, position, ties = np.unique(values, return_inverse=True, return_counts=True)
        return (np.cumsum(ties) - (ties - 1) / 2)[position]

    flat = draws.reshape(-1, draws.shape[-1])
    ranks = np.stack([mean_ranks(values) for values in flat.T], axis=-1)
    return ndtri((ranks - 3 / 8) / (len(flat) + 1 / 4)).reshape(draws.shape)


def _within_and_pooled(draws: Floats) -> tuple[Floats, Floats]:
    within = draws.var(axis=1, ddof=1).mean(axis=0).clip(1e-30)
    return within, within * (1 - 1 / draws.shape[1]) + draws.mean(axis=1).var(axis=0, ddof=1)


def r_hat(draws: Floats) -> Floats:
    """The worse of the bulk's and the tails'."""
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    variances = (_within_and_pooled(_normal_scores(x)) for x in (halves, folded))
    return np.maximum(*(np.sqrt(pooled / within) for within, pooled in variances))


def effective_sample_size(draws: Floats) -> Floats:
    """Of the bulk, with autocorrelations summed by Geyer's initial monotone sequence."""
    scores = _normal_scores(_split(draws))
    chains, length, _ = scores.shape
    spectrum = np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length, axis=1)
    autocovariance = np.fft.irfft(np.mean(np.abs(spectrum) ** 2, axis=0), axis=0)[:length] / length
    within, pooled = _within_and_pooled(scores)
    correlation = 1 - (within - autocovariance) / pooled
    correlation[0] = 1
    pairs = correlation[: length - 1 : 2] + correlation[1::2]
    time = 2 * np.minimum.accumulate(pairs).clip(0).sum(axis=0) - 1
    return chains * length / time.clip(1 / np.log10(chains * length))
