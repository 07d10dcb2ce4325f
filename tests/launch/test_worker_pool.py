"""Worker processes start, fail and stop without losing other work."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

import torch

from lab.errors import Interrupted
from lab.launch import worker_pool
from lab.launch.worker_pool import WorkerPool
from tests.support.runs import run_lab


def get_process_id(should_fail, listener):
    if should_fail:
        raise RuntimeError("CUDA error: device-side assert triggered")
    return os.getpid()


def test_worker_is_replaced_after_an_error():
    with WorkerPool(1) as pool:
        results = pool.run_jobs(get_process_id, [False, False, True, False], lambda *_: None)
    first, second, _, after = (result.value for result in results)
    assert first == second != after
    assert after is not None


def test_spawned_worker_saves_a_checkpoint_without_a_signal(tmp_path, monkeypatch):
    """Simulates Windows, which has no SIGTERM handler."""

    def stop_at_first_progress(display, job, message):
        if message is not None:
            raise Interrupted(2)

    monkeypatch.setattr(worker_pool, "USES_FORK_SERVER", False)
    monkeypatch.setattr(worker_pool, "PROCESS_CONTEXT", multiprocessing.get_context("spawn"))
    monkeypatch.setattr(worker_pool, "CAN_SIGNAL", False)
    monkeypatch.setattr("lab.launch.progress.ProgressDisplay.__call__", stop_at_first_progress)
    with suppress(Interrupted):
        run_lab(tmp_path, "task=recall", "seed=0,1", "steps=100000", "workers=1")
    (checkpoint,) = tmp_path.glob("*/*/last.ckpt")
    assert 1 <= torch.load(checkpoint)["global_step"] < 1000


def test_workers_do_not_rerun_a_script_without_a_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import operator, sys\n"
        "from lab.launch import worker_pool\n"
        "print('started', flush=True)\n"
        "worker_pool.USES_FORK_SERVER = False\n"  # skips the slow preload
        "with worker_pool.WorkerPool(1) as pool:\n"
        "    (result,) = pool.run_jobs(operator.is_, [None], lambda *_: None)\n"
        "print(result.error, sys.modules['__main__'].pool is pool)\n"
    )
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.splitlines() == ["started", "None True"]
