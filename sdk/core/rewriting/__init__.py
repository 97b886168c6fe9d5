"""Rules, patterns and patches, and the worklist that applies them."""
