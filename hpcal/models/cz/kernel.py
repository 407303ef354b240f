"""The coupled time loop, compiled once and cached on disk."""

from numba import njit

from hpcal.arrays import Floats
from hpcal.compiled.cache import KernelCache
from hpcal.compiled.simd import Record
from hpcal.models.cz.atmosphere import add_kick, nino_index, set_stress, step_winds
from hpcal.models.cz.ocean import step_ocean
from hpcal.models.cz.surface import drive_surface_layer, prepare_subsurface, step_sst

LAST_KICKED_STEP = 13  # the last within five months
LARGEST_ANOMALY = 100.0  # °C; beyond it a run has blown up


@njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True, _nrt=False)
def advance(
    states: Record,
    halves: Record,
    all_tables: Record,
    half_tables: Record,
    means: Record,
    all_parameters: Record,
    done: int,
    nino34: Floats,
) -> int:
    """Take the steps after `done` that fill `nino34`. Returns how many ended soundly."""
    state, tables, parameters = states[0], all_tables[0], all_parameters[0]
    if done == 0:
        prepare_subsurface(state, tables, parameters)
        add_kick(state, tables, parameters.kick)
    for index in range(len(nino34)):
        step = done + index + 1
        mean = means[step % len(means)]
        drive_surface_layer(state, tables)
        if not step_sst(state, mean, tables, parameters):
            return index
        nino34[index] = nino_index(state.sst, tables.nino34)
        if not abs(nino34[index]) < LARGEST_ANOMALY:
            return index
        # The ocean is first read here, so the last step's ocean update can wait until now.
        if step > 1:
            step_ocean(state, halves, tables, half_tables, parameters.friction)
        step_winds(state, mean, tables, parameters)
        set_stress(state, mean, parameters.drag)
        if step <= LAST_KICKED_STEP:
            add_kick(state, tables, parameters.kick)
    return len(nino34)


advance._cache = KernelCache(advance.py_func)
export, adopt = advance._cache.export, advance._cache.adopt
