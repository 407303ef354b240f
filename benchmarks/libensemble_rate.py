"""The peer's side of `scale.py`: prints the seconds that libEnsemble takes for RUNS empty runs.

It runs in an environment of its own. Logs are off, the points are made beforehand, and the
history is saved once, at the end.
"""

import sys
import time

import numpy as np
from libensemble.alloc_funcs.give_pregenerated_work import give_pregenerated_sim_work
from libensemble.libE import libE
from mpi4py import MPI


def nothing(points, persistent, specs):
    results = np.zeros(1, specs["out"])
    results["y"] = points["x"]
    return results, persistent


runs = int(sys.argv[1])
points = np.zeros(runs, [("x", float), ("sim_id", int), ("sim_started", bool)])
points["x"], points["sim_id"] = np.random.default_rng(0).random(runs), np.arange(runs)
MPI.COMM_WORLD.Barrier()
began = time.perf_counter()
history, _, _ = libE(
    {"sim_f": nothing, "in": ["x"], "out": [("y", float)]},
    {},
    {"sim_max": runs},
    alloc_specs={"alloc_f": give_pregenerated_sim_work},
    libE_specs={"disable_log_files": True, "disable_resource_manager": True, "safe_mode": False},
    H0=points,
)
if MPI.COMM_WORLD.rank == 0:
    assert history["sim_ended"].all()
    np.save("history.npy", history)
    print(time.perf_counter() - began)
