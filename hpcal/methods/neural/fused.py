"""A network's score and its gradient on the CPU, without autograd.

On networks this small, torch spends most of a step between its operations. Arrays here are
(feature, example). A layer is one matrix whose last column is the bias.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hpcal.arrays import Singles
from hpcal.compiled.simd import STRIP
from hpcal.methods.neural.kernels import BINS, silu, transform, transform_back, untransform

# From the gradient by a function's result to that by its input. It also sets the layers' gradients.
type Backward = Callable[[Singles], Singles]
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class Layer:
    weights: Singles  # (outputs, inputs + 1)
    gradient: Singles


def _with_ones(rows: int, examples: int) -> Singles:
    values = np.empty((rows + 1, examples), np.float32)
    values[-1] = 1
    return values


def perceptron(layers: Sequence[Layer], *inputs: Singles) -> tuple[Singles, Backward]:
    """Of the inputs, stacked. SiLU comes between the layers."""
    examples = inputs[0].shape[1]
    fed, slopes = [_with_ones(sum(map(len, inputs)), examples)], []
    np.concatenate(inputs, out=fed[0][:-1])
    for layer in layers[:-1]:
        fed.append(_with_ones(len(layer.weights), examples))
        slopes.append(np.empty_like(np.matmul(layer.weights, fed[-2], out=fed[-1][:-1])))
        silu(fed[-1], slopes[-1])

    def backward(gradient: Singles) -> Singles:
        for index in reversed(range(len(layers))):
            np.matmul(gradient, fed[index].T, out=layers[index].gradient)
            gradient = layers[index].weights[:, :-1].T @ gradient
            if index:
                gradient *= slopes[index - 1]
        return gradient

    return layers[-1].weights @ fed[-1], backward


def flow(
    transforms: Sequence[Sequence[Layer]], target: Singles, context: Singles, base_sd: float
) -> tuple[Singles, Backward]:
    """The log density of the target, and the way back to the context."""
    bins, size = np.empty((2, BINS, STRIP), np.float32), len(target)
    slopes, tape, y = np.empty((len(transforms), *target.shape), np.float32), [], target
    for layers, slope in zip(transforms, slopes, strict=True):
        x, y = y, np.empty_like(y)
        settings, back = perceptron(layers, x, context) if size > 1 else perceptron(layers, context)
        transform(settings, x, y, slope, bins)
        tape.append((x, settings, back))

    def backward(by_score: Singles) -> Singles:
        by_y, by_context = -y * (by_score / base_sd**2), np.zeros_like(context)
        for x, settings, back in reversed(tape):
            transform_back(settings, x, by_y, by_score[None], bins)
            by_inputs = back(settings)
            by_context += by_inputs[-len(context) :]
            by_y += by_inputs[:size] if size > 1 else 0
        return by_context

    log_base = _log_normal(y / base_sd) - size * math.log(base_sd)
    return np.log(slopes).sum(axis=(0, 1)) + log_base, backward


def inverse_flow(
    transforms: Sequence[Sequence[Layer]], y: Singles, context: Singles, passes: int
) -> Singles:
    """From draws of the base to targets. Each pass settles one more group of coordinates."""
    bins = np.empty((2, BINS, STRIP), np.float32)
    for layers in reversed(transforms):
        x = np.zeros_like(y)
        for _ in range(min(passes, len(y))):
            settings = perceptron(layers, *[x] * (len(y) > 1), context)[0]
            untransform(settings, y, x, bins)
        y = x
    return y


def ratio(layers: Sequence[Layer], target: Singles, context: Singles) -> tuple[Singles, Backward]:
    """A classifier's logit, on top of the standard normal's log density."""
    logit, back = perceptron(layers, target, context)
    return logit[0] + _log_normal(target), lambda by_score: back(by_score[None])[len(target) :]


def _log_normal(points: Singles) -> Singles:
    return -np.einsum("ij,ij->j", points, points) / 2 - len(points) * LOG_ROOT_TWO_PI
