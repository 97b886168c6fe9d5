"""CpuAcc's rewrites, in the order in which they run."""

from netwright.backends.common.elementwise_fusion import chain_rule
from netwright.backends.cpu.passes import fusion, inverted_residual, joining, quantized, transformer

_CHAINS = (chain_rule(most_links=16, most_inputs=8),)  # more addresses and values would not stay in registers
PASSES = quantized.RULES, transformer.RULES, joining.RULES, fusion.RULES, inverted_residual.RULES, _CHAINS
