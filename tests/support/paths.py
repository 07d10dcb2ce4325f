"""Directories of the repository that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
EXAMPLE_PLUGINS = REPOSITORY_ROOT / "examples" / "plugins"
STORED_DIRECTORY = REPOSITORY_ROOT / "tests" / "stored"
