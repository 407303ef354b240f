"""Models and summaries as users write them."""

import numpy as np

CUBIC = np.vander(np.linspace(-1, 1, 5))[:, 1:]
RAMP = np.linspace(0.5, 1.5, 20)
LINE = np.stack([np.ones(100), np.linspace(-1, 1, 100)], axis=1)
LONG = np.stack([np.sin(np.arange(600) / 40), np.cos(np.arange(600) / 25)], axis=1)


def cubic(theta, rng):
    return CUBIC @ [theta[name] for name in "abcd"]


def noisy_cubic(theta, rng):
    return cubic(theta, rng) + 0.1 * rng.standard_normal(5)


def awkward_cubic(theta, rng):
    """In other units, with a huge offset and a constant output."""
    scaled = theta | {"a": theta["a"] * 1e4, "b": theta["b"] * 1e-9}
    return np.r_[cubic(scaled, rng) + np.array([1e9, 0, 0, 0, 0]), 7.0]


def flaky_cubic(theta, rng):
    luck = rng.random()
    if luck < 0.1:
        raise RuntimeError("the node caught fire")
    return cubic(theta, rng) * (np.nan if luck < 0.2 else 1)


def wild_cubic(theta, rng):
    return cubic(theta, rng) + (1e12 if rng.random() < 0.02 else 0)


def square(theta, rng):
    return [theta["x"] ** 2]


def scattered(theta, rng):
    return rng.normal(theta["level"], theta["spread"], 20)


def identity(theta, rng):
    return list(theta.values())


def fails_above_zero(theta, rng):
    return [theta["x"] if theta["x"] < 0 else np.nan]


def banana(theta, rng):
    return [theta["x"], theta["y"] + theta["x"] ** 2]


def long_series(theta, rng):
    return LONG @ [theta["x"], theta["y"]]


def rough(theta, rng):
    """Repeatable, but with jumps at every scale that all the outputs share."""
    jumps = np.random.default_rng(np.float64(theta["x"]).view(np.uint64)).standard_normal(21)
    return theta["x"] * RAMP + 0.3 * jumps[0] + 0.02 * jumps[1:]


def constant(theta, rng):
    return [1.0, 2.0]


def broken(theta, rng):
    return theta["nothing"]


def table(theta, rng):
    return np.ones((2, 2))


def ragged(theta, rng):
    return np.ones(rng.integers(1, 5))


def mean_and_power(values):
    return [values.mean(), np.mean(values**2)]


def squares(theta, rng):
    return np.square(list(theta.values()))


def square_that_fails_at_one_root(theta, rng):
    return [np.nan if abs(theta["x"] + 1.5) < 0.04 else theta["x"] ** 2]


def two_sums(theta, rng):
    values = np.array(list(theta.values()))
    return [values[:3].sum(), values[1:].sum()]


def noisy_by_side(theta, rng):
    x, y, z = theta.values()
    return rng.normal([x**2, y, z], [0.03, 0.2, 0.02] if x > 0 else [0.03, 0.02, 0.2])


def one_jump(theta, rng):
    return [theta["x"] + 2 * (theta["x"] < 0)]


def pure_noise(theta, rng):
    return rng.standard_normal(2)


def red_noise(theta, rng):
    values = rng.standard_normal(256)
    for step in range(1, len(values)):
        values[step] += theta["memory"] * values[step - 1]
    return values


def noisy_line(theta, rng):
    return rng.normal(LINE @ [theta["x"], theta["y"]], 0.5)


def counts(theta, rng):
    return rng.poisson(theta["rate"], 5)


def monthly(theta, rng):
    return red_noise(theta, rng)[:240]


def quiet_at_zero(theta, rng):
    return theta["x"] * rng.standard_normal(3)


def cubic_and_sum(theta, rng):
    """With two latent values: the sum of the parameters, and a constant."""
    return np.r_[cubic(theta, rng), sum(theta.values()), 7.0]


def shared_weather(theta, rng):
    """The second value is latent, and has the first one's noise with the other sign."""
    weather = rng.normal(0, 0.3)
    return [theta["x"] + weather, theta["x"] - weather]


def waves(theta, rng):
    x, y = theta.values()
    return [np.sin(2 * x) + y, np.tanh(2 * y) - x, np.cos(x + y)]


def peak(output):
    return output.max()


def decay(theta, rng):
    """For as many steps as the job holds `steps` at."""
    height, rate = theta["<b>x</b>"], theta["=1+1"]
    if height > 2.5:
        raise RuntimeError('=HYPERLINK("<script>alert(1)</script>")')
    return height * np.exp(-rate * np.arange(theta["steps"]))
