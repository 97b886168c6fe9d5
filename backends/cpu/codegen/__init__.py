"""Defines the language that kernels are written in: Python objects whose operations emit LLVM IR."""
