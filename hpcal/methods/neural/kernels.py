"""The elementwise work of a flow, and its derivatives, compiled.

Arrays are float32 and (feature, example), with a multiple of STRIP examples. The formulas are those
of zuko's affine and spline transforms, so that the same weights give the same density.
"""

import math
from collections.abc import Callable
from typing import Any

from numba import njit

from hpcal.arrays import Singles
from hpcal.compiled.cache import KernelCache
from hpcal.compiled.simd import (
    STRIP,
    Row,
    absolute,
    maximum,
    minimum,
    nearest_integer,
    part,
    power_of_two,
    put_at,
    square_root,
    strip,
    where_negative,
)

BINS = 8
BOUND = 5.0  # beyond it the spline is the identity
LOG_RANGE = math.log(1000)  # of a scale or a slope either way, and of a ratio of two bins
LOG_TWO = math.log(2)
# A coordinate's rows of settings are its shift, its log scale, and then the spline's.
WIDTHS, HEIGHTS, SLOPES = 2, 2 + BINS, 2 + 2 * BINS


def _kernel(function: Callable[..., None]) -> Any:
    compiled = njit(error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function)
    compiled._cache = KernelCache(function)
    return compiled


@part
def _exp(x: Row) -> Row:
    """2ⁿ exp(r), with a series for |r| ≤ log(2)/2. For |x| < 80."""
    n = nearest_integer(x * (1 / LOG_TWO))
    r = x - n * LOG_TWO
    tail = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))
    return power_of_two(n) * (1 + r * (1 + r * (1 / 2 + r * tail)))


@part
def _damping(x: Row, limit: float) -> Row:
    """x times this stays within ±limit, and has the square of this for its derivative."""
    return limit / (limit + absolute(x))


@part
def _bounded_exp(x: Row, limit: float) -> Row:
    return _exp(x * _damping(x, limit))


@part
def _undamped(gradient: Row, x: Row, limit: float) -> Row:
    damping = _damping(x, limit)
    return gradient * damping * damping


@_kernel
def silu(values: Singles, slopes: Singles) -> None:
    """x/(1 + exp(-x)) in place, and its derivative."""
    for row in range(slopes.shape[0]):
        for at in range(0, slopes.shape[1], STRIP):
            x = strip(values, row, at)
            gate = 1 / (1 + _exp(minimum(maximum(0 - x, -25), 25)))
            put_at(values, row, at, x * gate)
            put_at(slopes, row, at, gate * (1 + x * (1 - gate)))


@part
def _size_bins(settings: Singles, first: int, at: int, sizes: Singles) -> None:
    total = 0 * strip(settings, first, at)
    for k in range(BINS):
        size = _bounded_exp(strip(settings, first + k, at), LOG_RANGE / 2)
        put_at(sizes, k, 0, size)
        total = total + size
    factor = 2 * BOUND / total
    for k in range(BINS):
        put_at(sizes, k, 0, strip(sizes, k, 0) * factor)


@part
def _find_bin(
    settings: Singles,
    first: int,
    at: int,
    u: Row,
    widths: Singles,
    heights: Singles,
    is_result: bool = False,
) -> tuple[Row, Row, Row, Row, Row, Row, Row]:
    """Its number, its corner, its width and height, and the slopes at its two ends.

    u is the spline's argument, or else its result.
    """
    _size_bins(settings, first + WIDTHS, at, widths)
    _size_bins(settings, first + HEIGHTS, at, heights)
    number = low = zero = 0 * u
    left = bottom = x = y = zero - BOUND
    width, height = strip(widths, 0, 0), strip(heights, 0, 0)
    high = strip(settings, first + SLOPES, at)
    for k in range(1, BINS):
        x, y = x + strip(widths, k - 1, 0), y + strip(heights, k - 1, 0)
        gap = (y if is_result else x) - u
        number = where_negative(gap, k, number)
        left, bottom = where_negative(gap, x, left), where_negative(gap, y, bottom)
        width = where_negative(gap, strip(widths, k, 0), width)
        height = where_negative(gap, strip(heights, k, 0), height)
        low = where_negative(gap, high, low)
        following = strip(settings, first + SLOPES + k, at) if k < BINS - 1 else zero
        high = where_negative(gap, following, high)
    low, high = _bounded_exp(low, LOG_RANGE), _bounded_exp(high, LOG_RANGE)
    return number, left, bottom, width, height, low, high


@part
def _fraction(t: Row, s: Row, low: Row, high: Row) -> tuple[Row, Row, Row]:
    """Durkan et al. 2019: the rise is numerator/denominator, and the slope (s/denominator)² bend.

    t is the share of the bin's width, and s its mean slope.
    """
    q = t * (1 - t)
    bend = 2 * s * q + low * (1 - t) * (1 - t) + high * t * t
    return s * t * t + low * q, s + (low + high - 2 * s) * q, bend


@_kernel
def transform(settings: Singles, x: Singles, y: Singles, slopes: Singles, bins: Singles) -> None:
    """Scale and shift x, then pass it through a spline if the settings hold one."""
    each = len(settings) // len(x)
    for row in range(len(x)):
        first = row * each
        for at in range(0, x.shape[1], STRIP):
            slope = _bounded_exp(strip(settings, first + 1, at), LOG_RANGE)
            u = strip(x, row, at) * slope + strip(settings, first, at)
            if each > WIDTHS:
                inner = minimum(maximum(u, -BOUND), BOUND)
                _, left, bottom, width, height, low, high = _find_bin(
                    settings, first, at, inner, bins[0], bins[1]
                )
                t, s = minimum((inner - left) / width, 1), height / width
                numerator, denominator, bend = _fraction(t, s, low, high)
                u = u - inner + bottom + height * numerator / denominator
                slope = slope * s * s * bend / (denominator * denominator)
            put_at(y, row, at, u)
            put_at(slopes, row, at, slope)


@_kernel
def untransform(settings: Singles, y: Singles, x: Singles, bins: Singles) -> None:
    """The inverse. Within a bin, t is the root of a quadratic."""
    each = len(settings) // len(x)
    for row in range(len(x)):
        first = row * each
        for at in range(0, x.shape[1], STRIP):
            u = strip(y, row, at)
            if each > WIDTHS:
                inner = minimum(maximum(u, -BOUND), BOUND)
                _, left, bottom, width, height, low, high = _find_bin(
                    settings, first, at, inner, bins[0], bins[1], True
                )
                rise, s = minimum((inner - bottom) / height, 1), height / width
                b = low - rise * (low + high - 2 * s)
                root = square_root(maximum(b * b + 4 * (s - b) * s * rise, 0))
                u = u - inner + left + width * 2 * s * rise / (b + root)
            scale = _bounded_exp(strip(settings, first + 1, at), LOG_RANGE)
            put_at(x, row, at, (u - strip(settings, first, at)) / scale)


@part
def _bins_back(
    settings: Singles, first: int, at: int, sizes: Singles, number: Row, by_start: Row, by_size: Row
) -> None:
    """Through the softmax, from the gradients by the bin's start and by its size."""
    mean = 0 * number
    for k in range(BINS):
        own = where_negative(k - number, by_start, where_negative(number - k, 0, by_size))
        mean = mean + own * strip(sizes, k, 0) * (0.5 / BOUND)
    for k in range(BINS):
        own = where_negative(k - number, by_start, where_negative(number - k, 0, by_size))
        gradient = strip(sizes, k, 0) * (own - mean)
        raw = strip(settings, first + k, at)
        put_at(settings, first + k, at, _undamped(gradient, raw, LOG_RANGE / 2))


@part
def _spline_back(
    settings: Singles, first: int, at: int, u: Row, by_y: Row, by_log: Row, bins: Singles
) -> Row:
    inner, beyond = minimum(maximum(u, -BOUND), BOUND), BOUND - absolute(u)
    number, left, _, width, height, low, high = _find_bin(
        settings, first, at, inner, bins[0], bins[1]
    )
    t, s = minimum((inner - left) / width, 1), height / width
    numerator, denominator, bend = _fraction(t, s, low, high)
    by_bottom, by_log = where_negative(beyond, 0, by_y), where_negative(beyond, 0, by_log)

    q, by_numerator, by_bend = t * (1 - t), by_bottom * height / denominator, by_log / bend
    by_denominator = 0 - (by_numerator * numerator + 2 * by_log) / denominator
    by_q = by_numerator * low + by_denominator * (low + high - 2 * s) + 2 * by_bend * s
    by_s = by_numerator * t * t + by_denominator * (1 - 2 * q) + 2 * (by_bend * q + by_log / s)
    by_t = 2 * (by_numerator * s * t + by_bend * (high * t - low * (1 - t))) + by_q * (1 - 2 * t)
    by_low = low * ((by_numerator + by_denominator) * q + by_bend * (1 - t) * (1 - t))
    by_high = high * (by_denominator * q + by_bend * t * t)

    by_u, by_height = by_t / width, by_bottom * numerator / denominator + by_s / width
    by_width = 0 - by_s * s / width - by_u * t
    _bins_back(settings, first + WIDTHS, at, bins[0], number, 0 - by_u, by_width)
    _bins_back(settings, first + HEIGHTS, at, bins[1], number, by_bottom, by_height)
    for k in range(BINS - 1):
        gradient = where_negative(absolute(number - k) - 0.5, by_high, 0)
        gradient = where_negative(absolute(number - k - 1) - 0.5, by_low, gradient)
        raw = strip(settings, first + SLOPES + k, at)
        put_at(settings, first + SLOPES + k, at, _undamped(gradient, raw, LOG_RANGE))
    return where_negative(beyond, by_y, by_u)


@_kernel
def transform_back(
    settings: Singles, x: Singles, by_y: Singles, by_log: Singles, bins: Singles
) -> None:
    """From the gradients by y and by each example's log slopes, which is one row.

    `settings` becomes the gradient by them, and `by_y` that by x.
    """
    each = len(settings) // len(x)
    for row in range(len(x)):
        first = row * each
        for at in range(0, x.shape[1], STRIP):
            raw, weight = strip(settings, first + 1, at), strip(by_log, 0, at)
            scale, by_u = _bounded_exp(raw, LOG_RANGE), strip(by_y, row, at)
            scaled = strip(x, row, at) * scale
            if each > WIDTHS:
                u = scaled + strip(settings, first, at)
                by_u = _spline_back(settings, first, at, u, by_u, weight, bins)
            put_at(settings, first, at, by_u)
            put_at(settings, first + 1, at, _undamped(by_u * scaled + weight, raw, LOG_RANGE))
            put_at(by_y, row, at, by_u * scale)
