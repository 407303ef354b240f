"""A method's traces: in the posterior's file, and until there is one in the last checkpoint."""

from typing import Any

from hpcal.methods import Traces
from hpcal.store import hdf5
from hpcal.store.inventory import RunFolder
from hpcal.store.posterior import read_groups

_PREFIX = "trace."


def flat_traces(traces: Traces) -> dict[str, Any]:
    return {
        f"{_PREFIX}{topic}.{name}": values
        for topic, arrays in traces.items()
        for name, values in arrays.items()
    }


def read_traces(folder: RunFolder) -> Traces:
    if folder.posterior.exists():
        return read_groups(folder.posterior)
    traces: Traces = {}
    for index in folder.checkpointed()[-1:]:
        with hdf5.reading(folder.checkpoint_file(index)) as file:
            for key in (key for key in file if key.startswith(_PREFIX)):
                _, topic, name = key.split(".")
                traces.setdefault(topic, {})[name] = file[key][()]
    return traces
