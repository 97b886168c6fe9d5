"""The rules of CpuAcc's lowering. Each module has `RULES`, which `lowering.py` runs in turn."""
