"""Compute estimates, verdicts and trends from run results. `lab.report` formats and plots them."""
