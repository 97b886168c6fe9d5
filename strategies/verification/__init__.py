"""Checking each rewrite by running what it replaced beside what it made."""
