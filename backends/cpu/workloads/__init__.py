"""What CpuAcc supports, and the kernels that each layer runs. Importing a module registers its workloads."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    import_module(_module.name)
