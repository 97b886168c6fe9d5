"""CpuRef, which runs every layer in plain, vectorized NumPy and so defines its results.

A family's workloads have the same path here as its layers have under `netwright.layers`. Each module is imported for
what it registers, so a new one needs no mention elsewhere.
"""

from netwright.backends.reference.base import RefBaseWorkload, RefWorkload, RefWorkloadFactory, ref_workload
from netwright.backends.reference.tensor.concat import RefConcatWorkload
from netwright.backends.reference.vision.resize import RefResizeWorkload
from netwright.core.importing import import_package

__all__ = [
    "RefBaseWorkload",
    "RefConcatWorkload",
    "RefResizeWorkload",
    "RefWorkload",
    "RefWorkloadFactory",
    "ref_workload",
]

import_package(__name__)
