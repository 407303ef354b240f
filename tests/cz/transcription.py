"""The Cane-Zebiak model in plain NumPy, equation by equation: slow, and easy to check by eye.

It shares nothing with the kernel. Coarse fields are (30 latitudes, 34 longitudes).
"""

import calendar
import math

import numpy as np

LAT = -29.0 + 2 * np.arange(30)
LON = 101.25 + 5.625 * np.arange(34)
COARSE = (30, 34)
ACTIVE = np.s_[5:25, 5:32]
PATCH = np.s_[12:18, 11:18]
NINO3 = np.s_[12:18, 19:30]
NINO34 = np.s_[12:18, 16:25]

MEAN_DEPTH = np.r_[
    [1.65] * 15,
    [1.7, 1.75, 1.75, 1.75, 1.5, 1.25, 1.0, 0.932, 0.864, 0.796, 0.728, 0.66, 0.592, 0.524],
    [0.5] * 5,
]
MEAN_GRADIENT = np.r_[
    [0.2] * 15, [0.175, 0.15, 0.125, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5], [0.55] * 9
]


def only(area, field):
    kept = np.zeros(COARSE)
    kept[area] = field[area]
    return kept


def positive(x):
    return np.maximum(x, 0)


def neighbours(field, axis):
    """The field at k - 1 and at k + 1. What wraps round lies outside the basin."""
    return np.roll(field, 1, axis), np.roll(field, -1, axis)


def mean_at(state, season, time):
    if season == "annual":
        return {name: months.mean(axis=0) for name, months in state.items()}
    if season != "cycle":
        month = list(calendar.month_name).index(season.title()) - 1
        return {name: months[month] for name, months in state.items()}
    month = math.floor(time - 0.499)
    f = time - 0.499 - month
    return {
        name: (1 - f) * months[month % 12] + f * months[(month + 1) % 12]
        for name, months in state.items()
    }


def surface_layer(u1, v1, stress_x, stress_y):
    y = LAT[:, None] / 10
    response = 5.4 / (y**2 + 0.23**2)
    us = only(np.s_[4:26, 5:32], 2 * u1 + response * (0.23 * stress_x + y * stress_y))
    vs = only(np.s_[4:26, 5:32], 2 * v1 + response * (0.23 * stress_y - y * stress_x))
    (west, east), (south, north) = neighbours(us, 1), neighbours(vs, 0)
    w = only(ACTIVE, 0.045 * ((east - west) / 1.125 + (north - south) / 0.4))
    w[:, 5] = w[:, 6]
    return us, vs, w


def subsurface_temperature(h, p):
    warm = np.tanh(p["tdb1"] * (MEAN_DEPTH + h / 100)) - np.tanh(p["tdb1"] * MEAN_DEPTH)
    cold = np.tanh(p["tdb2"] * (MEAN_DEPTH - h / 100)) - np.tanh(p["tdb2"] * MEAN_DEPTH)
    return np.where(h >= 0, p["tda1"] * warm, p["tda2"] * cold)


def upwind(c, x, axis):
    (c_before, c_after), (x_before, x_after) = neighbours(c, axis), neighbours(x, axis)
    flux = np.where(c >= 0, (c_before + c) * (x_before - x), (c + c_after) * (x - x_after))
    return flux / (0.4, 1.125)[axis]


def substeps(us, vs):
    along_x = math.floor(1 + np.abs(us[ACTIVE]).max() * 876_000 / 6.24375e7)
    along_y = math.floor(1 + np.abs(vs[ACTIVE]).max() * 876_000 / 2.22e7)
    return max(2, along_x, along_y)


def next_sst(sst, us, vs, w, h, mean, p):
    count = substeps(us, vs)
    below = subsurface_temperature(h, p)
    mean_w = positive(mean["upwelling"])
    extra_w = positive(mean["upwelling"] + w) - mean_w
    for _ in range(count):
        total = sst + mean["sst"]
        zonal = 0.008 * upwind(us, total, 1) + 0.08 * upwind(mean["current_u"], sst, 1)
        zonal[:, [5, 31]] = 0
        meridional = 0.008 * upwind(vs, total, 0) + 0.08 * upwind(mean["current_v"], sst, 0)
        gradient = 0.1 * (sst - below)
        change = (
            zonal
            + meridional
            - 0.864 * p["gam1"] * mean_w * gradient
            - 0.864 * p["gam2"] * extra_w * (MEAN_GRADIENT + gradient)
            - 4 * (1 - p["tloss"]) * sst
        )
        sst = only(ACTIVE, np.minimum(sst + change / count, 30 - mean["sst"]))
    return sst


def heating(sst, mean):
    s = sst.copy()
    for _ in range(3):
        s[6:24] = (s[5:23] + 2 * s[6:24] + s[7:25]) / 4
        s[5], s[24] = 0.83 * s[6], 0.83 * s[23]
    s[:, 6:31] = (s[:, 5:30] + 2 * s[:, 6:31] + s[:, 7:32]) / 4
    s[:, 5] = (3 * sst[:, 5] + sst[:, 6]) / 4
    s[:, 31] = (sst[:, 30] + 3 * sst[:, 31]) / 4
    return s * np.exp(0.06 * (mean["sst"] - 29.8))


class Atmosphere:
    y = -7.9 + 0.2 * np.arange(80)[:, None]
    kappa = np.arange(33) * np.pi / 18
    first = (np.eye(80, k=1) - np.eye(80, k=-1)) / 0.4
    second = (np.eye(80, k=1) - 2 * np.eye(80) + np.eye(80, k=-1)) / 0.2**2

    def __init__(self, p):
        self.alpha, self.beta, self.eps = p["alpha"], p["beta"], p["eps"]
        diagonals = 0.5j * self.kappa / self.eps - self.eps**2 - self.kappa**2 - self.y**2 / 4
        self.inverses = np.linalg.inv([self.second + np.diag(d) for d in diagonals.T])
        self.reset()

    def reset(self):
        self.u, self.v, self.divergence, self.heating = np.zeros((4, *COARSE))

    def gill(self, heat):
        y, kappa, eps = self.y, self.kappa, self.eps
        padded = np.zeros((80, 64))
        padded[30:50, :27] = heat[ACTIVE]
        q = np.fft.rfft(padded)
        forcing = 0.5j * kappa * y * q / eps - self.first @ q
        v = np.einsum("kij,jk->ik", self.inverses, forcing)
        u = (eps * y * v / 2 + 1j * kappa * (self.first @ v + q)) / (eps**2 + kappa**2)
        divergence = 1j * kappa * u + self.first @ v
        response = np.zeros((3, *COARSE))
        for field, waves in zip(response, (u, v, divergence), strict=True):
            field[ACTIVE] = np.fft.irfft(waves)[30:50, :27]
        return response

    def step(self, sst, mean):
        if abs(sst[NINO3].mean()) <= 0.1:
            self.reset()
        now = heating(sst, mean)
        q = self.alpha * (now - self.heating)
        before = 1.1 * mean["divergence"] + self.divergence
        u, v, divergence = self.gill(q)
        for _ in range(2):
            guess = divergence
            convergence = positive(-before - guess) - positive(-before)
            u, v, divergence = self.gill(q + self.beta * convergence)
            if np.abs(divergence - guess)[7:23, 5:32].max() <= 0.15:
                break
        self.u += u
        self.v += v
        self.divergence += divergence
        self.heating = now


def wind_stress(ua, va, mean, drag):
    mean_wind = np.array([mean["wind_u"], mean["wind_v"]])
    wind = mean_wind + np.array([ua, va])
    stress = drag * (wind * np.hypot(*wind) - mean_wind * np.hypot(*mean_wind))
    tapered = [only(ACTIVE, component) for component in stress]
    for component in tapered:
        for k in range(1, 5):
            component[k], component[29 - k] = 0.2 * k * component[5], 0.2 * k * component[24]
    return tapered


def interpolation(fine, coarse):
    return np.array([np.interp(fine, coarse, unit) for unit in np.eye(len(coarse))]).T


class Ocean:
    """Cane and Patton (1984): a Kelvin wave, and a Rossby part U, V, H swept westward."""

    def __init__(self, p):
        speed, beta = math.sqrt(0.0981 * 86), 2.28e-11
        length = math.sqrt(speed / beta) / 111_000
        self.dx, self.dy = 2 / length, 0.5 / length
        self.dt = (1 / 3) / (12 / 365.25 / 86400 / math.sqrt(speed * beta))
        self.sigma = self.dt / self.dx
        self.scale = 11.1 * length / speed**2
        self.friction = math.exp(-1 / (3 * p["tdecay"]))

        u_lat, u_lon = -28.5 + np.arange(115) / 2, 124.0 + 2 * np.arange(79)
        v_lat, v_lon = -28.75 + np.arange(1, 115) / 2, 125.0 + 2 * np.arange(78)
        self.to_u_rows, self.to_u_columns = interpolation(u_lat, LAT), interpolation(u_lon, LON)
        self.to_v_rows, self.to_v_columns = interpolation(v_lat, LAT), interpolation(v_lon, LON)

        y = u_lat / length
        self.phi = np.cumprod(np.r_[1, (2 / self.dy - y[:-1]) / (2 / self.dy + y[1:])])
        self.phi /= self.phi.max()
        self.norm = 2 * np.sum(self.phi**2)
        south, north = np.eye(115, 114, k=-1), np.eye(115, 114)
        self.Y, self.D = y[:, None] * (south + north), 2 / self.dy * (south - north)
        matrix = self.Y.T @ self.Y + self.D.T @ self.D + 4 * self.sigma * np.eye(114)
        self.inverse = np.linalg.inv(matrix)

        self.U, self.H = np.zeros((2, 115, 79))
        self.V, self.a = np.zeros((116, 78)), np.zeros(79)

    def sample(self):
        kelvin = np.outer(self.phi, self.a)
        fine = self.H + kelvin, self.U + kelvin, self.V
        coarse = np.zeros((3, *COARSE))
        for i in range(5, 32):
            c = math.floor((5.625 * i - 19.75) / 2) - 1
            strips = [field[:, c - 1 : c + 2].mean(axis=1) for field in fine]
            for j in range(5, 25):
                coarse[:, j, i] = [strip[4 * j - 3 : 4 * j + 2].sum() / 5 for strip in strips]
        return coarse

    def step(self, stress_x, stress_y):
        phi, norm, sigma, dx, Y, D = self.phi, self.norm, self.sigma, self.dx, self.Y, self.D
        mu, nu, chi = np.array([1 - sigma**2, 1 + sigma**2, 2 * sigma]) / self.dt
        F = self.scale * self.to_u_rows @ stress_x @ self.to_v_columns.T
        G = self.scale * self.to_v_rows @ stress_y @ self.to_u_columns.T
        b = phi @ F / norm
        U, H, a = np.zeros_like(self.U), np.zeros_like(self.H), np.zeros_like(self.a)

        p, f = math.floor(sigma), sigma % 1
        for c in range(p + 1, 79):
            carried = (1 - f) * self.a[c - p] + f * self.a[c - p - 1]
            a[c] = carried + dx * (f * b[c - p - 1] + b[c - p : c].sum())

        gamma = np.r_[0, self.dy * np.cumsum(G[:, 78])]
        U[:, 78] = -a[78] * phi
        H[:, 78] = (a[78] * norm - gamma @ phi) / phi.sum() + U[:, 78] + gamma

        for c in range(77, -1, -1):
            dU, dH = U[:, c + 1] - self.U[:, c], H[:, c + 1] - self.H[:, c]
            r1 = 2 * F[:, c] + mu * self.U[:, c + 1] - nu * dU - chi * dH
            r3 = 2 * sigma * F[:, c] + mu * self.H[:, c + 1] - nu * dH - chi * dU
            v = self.inverse @ (2 * mu * G[:, c] - Y.T @ r1 - D.T @ r3)
            u, h = (r1 + Y @ v + sigma * (D @ v)) / mu, (r3 + D @ v + sigma * (Y @ v)) / mu
            kelvin = phi * (phi @ (u + h)) / norm
            U[:, c], H[:, c], self.V[1:-1, c] = u - kelvin, h - kelvin, v

        a[0] = -U[:, 0].sum() / phi.sum()
        for c in range(p):
            a[c + 1] = a[c] + (self.a[0] - a[0]) / sigma + dx * b[c]
        self.U, self.H, self.a = self.friction * U, self.friction * H, self.friction * a


def simulate(state, season, p, steps):
    """What `Engine.run` returns with its fields, and the SST's `substeps` in each step."""
    ocean, atmosphere = Ocean(p), Atmosphere(p)
    sst, h, u1, v1, stress_x, stress_y = np.zeros((6, *COARSE))
    stress_x[PATCH] = p["kick"]
    history = []
    for step in range(1, steps + 1):
        time = 0.5 + step / 3
        mean = mean_at(state, season, time)
        us, vs, w = surface_layer(u1, v1, stress_x, stress_y)
        sst = next_sst(sst, us, vs, w, h, mean, p)
        h, u1, v1 = ocean.sample()
        atmosphere.step(sst, mean)
        stress_x, stress_y = wind_stress(atmosphere.u, atmosphere.v, mean, p["drag"])
        if time <= 5:
            stress_x[PATCH] += p["kick"]
        ocean.step(stress_x, stress_y)
        fields = {
            "sst": sst,
            "thermocline": h,
            "wind_u": atmosphere.u,
            "wind_v": atmosphere.v,
            "current_u": us,
            "current_v": vs,
            "upwelling": w,
            "stress_x": stress_x,
            "stress_y": stress_y,
        }
        history.append(
            {name: field[ACTIVE].copy() for name, field in fields.items()}
            | {"output": sst[NINO34].mean(), "substeps": substeps(us, vs)}
        )
    return {name: np.array([record[name] for record in history]) for name in history[0]}
