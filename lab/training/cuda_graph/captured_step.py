"""Replay `Learner.run_step` from a graph, and verify the replays against the eager step."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from lab.training.cuda_graph.backend import GRAPH_BACKENDS, StepFunction
from lab.training.cuda_graph.state_scan import collect_state_leaves, find_first_change
from lab.training.job import Job
from lab.training.step import DeviceBatch, Learner

MAX_GRAPHS = 32  # batches of any further shape use the eager step
# The first replays of a graph are verified at these multiples of the learning rate.
VERIFICATION_LR_SCALES = (0.5, 2.0, 1.0)
# Some GPU backward kernels sum in a nondeterministic order, so even two eager steps differ.
LOSS_TOLERANCE = 1e-4  # relative; also applies to the logged statistics
UPDATE_TOLERANCE = 0.02  # relative to the norm of the eager update, per tensor category


class CaptureError(Exception):
    """The graph is invalid, and so is every step since the last verification."""


def can_capture_step(job: Job) -> bool:
    config = job.config
    has_callbacks = any(integration.group == "callbacks" for integration in config.integrations)
    is_supported = config.trainer.devices == 1 and job.environment.device in GRAPH_BACKENDS
    return config.trainer.capture and is_supported and not has_callbacks


@dataclass
class CapturedGraph:
    replay: StepFunction
    static_inputs: DeviceBatch  # the tensors that the graph reads
    verification_batch: DeviceBatch  # a batch of the same shapes, for later verifications
    statistic_tags: list[str]  # the graph's output is the loss, followed by these statistics
    verification_count: int = 0


class CapturedStep:
    """Trains a learner whose optimizers are initialized. An exception invalidates the learner.

    The first two batches of each shape run eagerly, to allocate the optimizer state and warm up the
    kernels. The second is then captured. Capture and verification leave the learner unchanged.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.backend = GRAPH_BACKENDS[learner.device.type](learner.device)
        self.graphs: dict[object, CapturedGraph] = {}  # by the batch's shapes and addresses
        self.seen_batch_keys: set[object] = set()
        # The most recently replayed graph, or None if it has been verified since.
        self.unverified_graph: CapturedGraph | None = None
        self.replay_count = 0
        self.overhead_seconds = 0.0  # spent on capture and verification

    def train_next_batch(self) -> Tensor:
        learner = self.learner
        learner.load_next_batch()
        batch_key = tuple((x.shape, x.data_ptr()) for x in learner.inputs if x is not None)
        if graph := self.graphs.get(batch_key):
            return self._replay_graph(graph)
        if batch_key not in self.seen_batch_keys or len(self.graphs) == MAX_GRAPHS:
            self.seen_batch_keys.add(batch_key)
            return learner.run_step()
        loss = self._run_with_state_check(partial(self.backend.run_warmup_step, learner.run_step))
        self.graphs[batch_key] = self._capture_graph()
        return loss

    def verify_last_graph(self) -> None:
        """Raise `CaptureError` unless the last replayed graph still matches the eager step."""
        if graph := self.unverified_graph:
            self.learner.inputs = graph.static_inputs
            for static, saved in zip(graph.static_inputs, graph.verification_batch, strict=True):
                if static is not None and saved is not None:
                    static.copy_(saved)
            self._verify_graph(graph, 1.0)
            self.unverified_graph = None

    def close(self) -> None:
        self.graphs, self.unverified_graph = {}, None
        self.backend.close()

    def _replay_graph(self, graph: CapturedGraph) -> Tensor:
        if graph.verification_count < len(VERIFICATION_LR_SCALES):
            self._verify_graph(graph, VERIFICATION_LR_SCALES[graph.verification_count])
            graph.verification_count += 1
        loss, *statistics = graph.replay().clone()
        self.learner.statistics = dict(zip(graph.statistic_tags, statistics, strict=True))
        self.unverified_graph = graph
        self.replay_count += 1
        return loss

    def _run_step_with_statistics(self) -> Tensor:
        return torch.stack([self.learner.run_step(), *self.learner.statistics.values()])

    def _capture_graph(self) -> CapturedGraph:
        learner = self.learner
        with (
            self._take_timed_snapshot() as snapshot,
            snapshot.restore_on_exit(),
            _enable_capture(learner),
        ):
            replay = self.backend.capture_step(self._run_step_with_statistics)
        batch = DeviceBatch._make(None if x is None else x.clone() for x in learner.inputs)
        return CapturedGraph(replay, learner.inputs, batch, list(learner.statistics))

    def _verify_graph(self, graph: CapturedGraph, lr_scale: float) -> None:
        """Compare a replay with an eager step from the same state, batch and dropout masks."""
        with self._take_timed_snapshot() as snapshot:
            with snapshot.restore_on_exit(lr_scale):
                replayed, tensors_after_replay = graph.replay().clone(), snapshot.clone_tensors()
            with snapshot.restore_on_exit(lr_scale):
                eager = self._run_with_state_check(self._run_step_with_statistics)
                mismatch = snapshot.find_update_mismatch(tensors_after_replay)
        if eager.shape != replayed.shape or not replayed.allclose(eager, LOSS_TOLERANCE, 1e-6):
            mismatch = "loss or statistics"
        if mismatch:
            raise CaptureError(
                f"at step {self.learner.step_count}, "
                f"a replay and an eager step gave different {mismatch}"
            )

    def _run_with_state_check(self, step: Callable[[], Tensor]) -> Tensor:
        """Run `step`, and raise `CaptureError` if it changes Python state."""
        before = collect_state_leaves(self.learner)
        output = step()
        if name := find_first_change(before, collect_state_leaves(self.learner)):
            raise CaptureError(f"a step changes `{name}` in Python, which a replay would not do")
        return output

    @contextmanager
    def _take_timed_snapshot(self) -> Iterator[TensorSnapshot]:
        """Yield a snapshot, and add the duration of the block to `overhead_seconds`."""
        torch.get_device_module(self.learner.device).synchronize()
        start_time = time.perf_counter()
        yield TensorSnapshot(self.learner)
        self.overhead_seconds += time.perf_counter() - start_time


class TensorSnapshot:
    """Saves a learner's tensors, and restores them in place, since graphs hold their addresses."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.tensors = [
            ("weights" if isinstance(value, nn.Parameter) else f"`{name}`", value.detach())
            for name, value in collect_state_leaves(learner)
            # An inference tensor is a cache that an evaluation created.
            if isinstance(value, Tensor) and not value.is_inference()
        ]
        self.saved_values = self.clone_tensors()

    def clone_tensors(self) -> list[Tensor]:
        return [tensor.clone() for _, tensor in self.tensors]

    @contextmanager
    def restore_on_exit(self, lr_scale: float = 1.0) -> Iterator[None]:
        """Scale the learning rate for the block, then restore the tensors and the RNG state."""
        learner = self.learner
        statistics = learner.statistics
        for optimizer in learner.optimizers:
            for group in optimizer.param_groups:
                group["lr"].mul_(lr_scale)
        with torch.random.fork_rng([learner.device] if learner.device.type == "cuda" else []):
            yield
        for (_, tensor), value in zip(self.tensors, self.saved_values, strict=True):
            tensor.copy_(value)
        learner.statistics = statistics

    def find_update_mismatch(self, other_values: list[Tensor]) -> str | None:
        """Return a category of tensors whose update differs from that of `other_values`.

        Tensors are compared by category, not individually: Adam updates a tensor at random if its
        gradient is only rounding error, as that of a key bias is.
        """
        squared_distances = defaultdict(list)
        rows = zip(self.tensors, self.saved_values, other_values, strict=True)
        for (category, current), initial, other in rows:
            pair = torch.stack([_compute_squared_distance(current, x) for x in (other, initial)])
            squared_distances[category].append(pair.to(self.learner.device))
        for category, pairs in squared_distances.items():
            error_norm, update_norm = torch.stack(pairs).sum(dim=0).sqrt().tolist()
            if not error_norm <= UPDATE_TOLERANCE * update_norm:  # also true for NaN
                return category
        return None


def _compute_squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """Use float64, since a squared second moment underflows. Equal infinities have distance 0."""
    return torch.where(a == b, 0, a.double() - b.double()).square().sum()


@contextmanager
def _enable_capture(learner: Learner) -> Iterator[None]:
    """Set the flags that capture requires, and restore them so that no checkpoint stores them.

    Fused Adam requires `capturable=True`, although the flag does not change its computation.
    """
    with ExitStack() as exit_stack:
        exit_stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)  # a cached cast would be missing from the graph
        for optimizer in learner.optimizers:
            for group in optimizer.param_groups:
                if group.get("fused") and "capturable" in group:
                    exit_stack.callback(group.update, capturable=group["capturable"])
                    group["capturable"] = True
        yield
