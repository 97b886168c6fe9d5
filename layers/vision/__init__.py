"""Declares the layers for resizing, warping, detection and moving pixels between axes."""
