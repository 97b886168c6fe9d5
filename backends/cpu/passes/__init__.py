"""CpuAcc's rewrites, in the order in which they run."""

from netwright.backends.chains import chain_rule
from netwright.backends.cpu.passes import blocks, fusion, joining, quantized, transformer

_CHAINS = (chain_rule(most_links=16, most_inputs=8),)  # more addresses and values would not stay in registers
PASSES = quantized.RULES, transformer.RULES, joining.RULES, fusion.RULES, blocks.RULES, _CHAINS
