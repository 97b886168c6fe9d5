"""Builds layers from simpler layers, for any format, backend or user that lacks them.

`registry` says what a decomposition is. Each other module registers those of one family, or holds steps that they
share. `netwright.strategies.legalizer` chooses among them.
"""
