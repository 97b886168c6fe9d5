"""The cases for convolution, pooling, normalization, activation, attention and recurrence."""
