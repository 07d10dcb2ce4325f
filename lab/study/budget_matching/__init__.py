"""Resolve `scale` and `match` to a model size and a step count for each variant."""
