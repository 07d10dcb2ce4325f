"""The sentences and the ranking table of a report."""
