"""The model's parameters, seasons and output fields, importable without Numba."""

STANDARD = {
    "gam1": 0.75,  # efficiency of mean upwelling
    "gam2": 0.75,  # efficiency of anomalous upwelling
    "tda1": 28.0,  # °C; amplitude of subsurface warming under a deep thermocline
    "tdb1": 1.25,  # its steepness
    "tda2": -40.0,  # °C; amplitude of cooling under a shallow one
    "tdb2": 3.0,  # its steepness
    "tloss": 0.98,  # SST is damped by 4 (1 - tloss) a step
    "alpha": 1.6,  # heating per degree of SST
    "beta": 0.75,  # strength of the convergence feedback
    "eps": 0.3,  # atmospheric friction
    "tdecay": 30.0,  # months; ocean spin-down time
    "drag": 0.0329,  # stress per squared wind speed
    "kick": 0.25,  # dyn/cm²; the westerly stress that starts a run
}
UNITS = {
    **dict.fromkeys(["tda1", "tda2", "output"], "K"),
    **dict.fromkeys(["tdb1", "tdb2"], "0.01 m-1"),
    "tdecay": "months",
    "drag": "dyn cm-2 s2 m-2",
    "kick": "dyn cm-2",
}
POSITIVE = ("eps", "tdecay")

MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
SEASONS = ("cycle", "annual", *MONTHS)

FIELDS = {
    "sst": ("sea surface temperature anomaly", "K"),
    "thermocline": ("thermocline depth anomaly", "m"),
    "wind_u": ("eastward wind anomaly", "m s-1"),
    "wind_v": ("northward wind anomaly", "m s-1"),
    "current_u": ("eastward surface current anomaly", "cm s-1"),
    "current_v": ("northward surface current anomaly", "cm s-1"),
    "upwelling": ("upwelling anomaly", "1e-3 cm s-1"),
    "stress_x": ("eastward wind stress anomaly", "dyn cm-2"),
    "stress_y": ("northward wind stress anomaly", "dyn cm-2"),
}
