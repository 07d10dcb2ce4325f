"""Capture a training step in a CUDA graph, which replays it without running Python."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

StepFunction = Callable[[], Tensor]


class GraphBackend(Protocol):
    def run_warmup_step(self, step: StepFunction) -> Tensor:
        """Run `step` eagerly, and raise if it synchronizes with the host."""

    def capture_step(self, step: StepFunction) -> StepFunction:
        """Return a replay function, whose output any later replay may overwrite. May run `step`."""

    def close(self) -> None: ...


class CudaGraphBackend:
    """Valid for one `Trainer.fit` call, which frees the cuBLAS workspaces that graphs use."""

    def __init__(self, device: torch.device) -> None:
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        # A failed capture can corrupt its generator state, so use a temporary one until `close`.
        self.default_generator = torch.cuda.default_generators[device.index]
        self.saved_generator_state = self.default_generator.graphsafe_get_state()
        self.generator = torch.Generator(device)
        self.default_generator.graphsafe_set_state(self.generator)

    def run_warmup_step(self, step: StepFunction) -> Tensor:
        torch.cuda.synchronize()
        previous_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")  # unlike a capture error, this is recoverable
        try:
            with torch.cuda.stream(self.stream):
                return step()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
            torch.cuda.synchronize()

    def capture_step(self, step: StepFunction) -> StepFunction:
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` does not restore the current stream after an error.
        with torch.cuda.stream(self.stream), torch.cuda.graph(graph, self.pool, self.stream):
            output = step()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay

    def close(self) -> None:
        self.default_generator.graphsafe_set_state(self.saved_generator_state)


# By device type. The tests register a CPU backend.
GRAPH_BACKENDS: dict[str, Callable[[torch.device], GraphBackend]] = {"cuda": CudaGraphBackend}
