"""How a backend's lowering says which of the user's tensors it holds in another layout."""

CHANNELS_LAST = "@NHWC"
"""After a tensor's name, this names the same values with axis 1 moved to the end."""
