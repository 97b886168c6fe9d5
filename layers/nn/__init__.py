"""Declares the layers for convolution, pooling, normalization, activation, attention and recurrence."""
