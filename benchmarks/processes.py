"""Time a Python subprocess, including its imports."""

import os
import subprocess
import sys
import time
from pathlib import Path


def run_python(
    *arguments: object, cwd: Path | None = None, expected_status: int = 0
) -> tuple[float, str]:
    """Return the wall-clock seconds and the standard output. Exit on an unexpected status."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    # Importing `lab` set GOMP_SPINCOUNT. A reference implementation must not inherit it.
    environment = {key: value for key, value in os.environ.items() if key != "GOMP_SPINCOUNT"}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if process.returncode != expected_status:
        sys.exit(f"{' '.join(command)} exited with status {process.returncode}:\n{process.stderr}")
    return time.perf_counter() - start, process.stdout
