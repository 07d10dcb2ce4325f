"""Train one run: the step, the optimizers, the Lightning module, and the recorded history."""
