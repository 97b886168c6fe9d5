"""Reads `.armnn` files. `operators` has a converter for each kind of layer."""
