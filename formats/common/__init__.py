"""Holds what the readers and writers of all formats share."""
