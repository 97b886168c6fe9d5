"""Runs two networks side by side, to find the first layer at which their results part."""
