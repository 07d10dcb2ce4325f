"""Model correctness checks, run by `lab.check` and before a plug-in is trained."""
