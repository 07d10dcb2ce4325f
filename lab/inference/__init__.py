"""Load a trained run, generate text with it, and compute its attention maps."""
