"""Decide whether a stored run is still valid, and reuse runs across studies."""
