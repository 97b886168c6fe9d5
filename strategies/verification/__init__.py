"""Checks each rewrite by running what it replaced beside what it made, for `optimize(verify=True)`.

`verifier` cuts each patch out as an `experiment`, which runs both sides on inputs from `trials`. The `oracle` judges
their results, within a `tolerance`, and the `shrinker` makes a failure small.
"""
