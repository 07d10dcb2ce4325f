"""Execute one run: in this process, with one rank per device, or on torchrun's ranks."""

import errno
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
lazy import torch
lazy import torch.distributed as dist

from lab.errors import RunError
from lab.launch.entry_points import train_in_process
from lab.launch.worker_pool import JobResult, WorkerPool
from lab.plugins.snapshots import save_plugin_snapshots
from lab.storage.schema import RESULT_FILENAME
from lab.training.input_recorder import save_provenance
from lab.training.job import Job, ProgressListener, TrainingProgress
lazy from lab.training.device import diagnose_device

# After one rank fails, the others block in a collective operation and cannot save a checkpoint.
RANK_FAILURE_TIMEOUT_SECONDS = 5


class RankJob(NamedTuple):
    job: Job
    rank: int
    rendezvous_url: str


@cache  # Lightning deletes WORLD_SIZE after a fit
def get_torchrun_world_size() -> int:
    """Return the number of torchrun ranks, or 0 if torchrun did not start this process."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 0


def execute_run(job: Job, listener: ProgressListener) -> None:
    """Train `job` on `trainer.devices` ranks, unless its `result.json` already exists."""
    job.run_directory.mkdir(parents=True, exist_ok=True)
    # Another process may be training this run. Wait for its lock, then resume from its state.
    with FileLock(job.run_directory / ".lock"):
        if (job.run_directory / RESULT_FILENAME).exists():
            return
        save_provenance(job)
        save_plugin_snapshots(job.config.plugins, job.run_directory)
        if get_torchrun_world_size() > 1:
            _broadcast_job(job)
        elif job.config.trainer.devices > 1:
            return _train_on_new_ranks(job, listener)
        train_in_process(job, listener)


def _train_on_new_ranks(job: Job, listener: ProgressListener) -> None:
    world_size = job.config.trainer.devices

    def handle_message(rank_job: RankJob, message: TrainingProgress | JobResult | None) -> None:
        if isinstance(message, TrainingProgress):
            listener(message)
        elif isinstance(message, JobResult) and message.error is not None:
            pool.shutdown_timeout_seconds = RANK_FAILURE_TIMEOUT_SECONDS
            if message.has_disk_full_error:
                raise OSError(errno.ENOSPC, message.error)
            raise RunError(f"Rank {rank_job.rank} failed. {message.error}")

    with tempfile.TemporaryDirectory() as directory, WorkerPool(world_size) as pool:
        rendezvous_url = Path(directory, "ranks").as_uri()
        rank_jobs = [RankJob(job, rank, rendezvous_url) for rank in range(world_size)]
        pool.run_jobs(train_rank, rank_jobs, handle_message)


def train_rank(rank_job: RankJob, listener: ProgressListener) -> None:
    job, rank, rendezvous_url = rank_job
    os.environ["LOCAL_RANK"] = str(rank)  # prevents Lightning from starting its own processes
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with _open_process_group(rendezvous_url, job.config.trainer.devices, rank):
        train_in_process(job, listener)


@contextmanager
def join_torchrun_group() -> Iterator[bool]:
    """Yield whether this process is rank 0, which plans the study and broadcasts each job.

    The other ranks train those jobs and yield False when the study has ended.
    """
    if get_torchrun_world_size() <= 1:
        yield True
        return
    rank = int(os.environ["RANK"])
    with _open_process_group("env://", get_torchrun_world_size(), rank):
        while rank and (job := _broadcast_job(None)):
            train_in_process(job, lambda progress: None)
        yield rank == 0
        if rank == 0:
            _broadcast_job(None)


def _broadcast_job(job: Job | None) -> Job | None:
    message = [job]
    dist.broadcast_object_list(message, src=0, device=torch.device("cpu"))
    return message[0]


@contextmanager
def _open_process_group(rendezvous_url: str, world_size: int, rank: int) -> Iterator[None]:
    # Windows has CUDA without NCCL. Gloo supports both CPU and CUDA tensors.
    has_nccl = dist.is_nccl_available() and not diagnose_device("cuda")
    backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
    dist.init_process_group(backend, rendezvous_url, world_size=world_size, rank=rank)
    yield
    dist.destroy_process_group()  # skipped after an exception: it would wait for blocked ranks
