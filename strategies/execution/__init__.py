"""From a network to a model that runs."""
