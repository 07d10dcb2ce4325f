"""Capture the training step in a CUDA graph, and verify it against the eager step."""
