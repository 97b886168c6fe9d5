"""The layers for convolution, pooling, normalization, activation, attention and recurrence."""
