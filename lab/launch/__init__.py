"""Execute runs in worker processes, on several ranks, or through a Hydra launcher."""
