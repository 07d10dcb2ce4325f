"""Limit how long idle OpenMP threads spin. GNU OpenMP reads the limit when torch is imported.

The default of 300,000 iterations makes a step tens of times slower when another process competes
for the same cores. A short spin avoids that, and costs up to 10% of the speed on an idle machine.
"""

import os
from contextlib import suppress
from pathlib import Path

BUSY_SPIN_COUNT, IDLE_SPIN_COUNT = 1_000, 10_000


def limit_spin_wait() -> None:
    is_idle = False
    with suppress(OSError):  # the fourth field is "running/all" threads, at this moment
        is_idle = Path("/proc/loadavg").read_text().split()[3].startswith("1/")
    os.environ.setdefault("GOMP_SPINCOUNT", str(IDLE_SPIN_COUNT if is_idle else BUSY_SPIN_COUNT))
