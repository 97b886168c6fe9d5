"""Changing the order of axes: moving transposes through layers until they cancel."""
