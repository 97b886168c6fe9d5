"""Removes channels: `tracer` finds what is coupled, `pruner` checks a choice, and `cutting` makes the edits."""

from netwright.strategies.pruning.groups import ChannelGroup, channel_groups
from netwright.strategies.pruning.pruner import prune_channel_groups, prune_channels

__all__ = ["ChannelGroup", "channel_groups", "prune_channel_groups", "prune_channels"]
