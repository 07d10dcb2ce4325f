"""The files of a study: their records, atomic I/O, and migrations of older formats."""
