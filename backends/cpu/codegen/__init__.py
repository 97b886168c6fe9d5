"""The kernel language: Python objects whose operators emit LLVM instructions."""
