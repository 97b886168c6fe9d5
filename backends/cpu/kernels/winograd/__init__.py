"""Winograd's method: the convolution, its transforms, and the check for tiles that it would spoil."""
