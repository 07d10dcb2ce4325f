"""A CPU implementation of `GraphBackend`, which records and replays the ATen calls of a step."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Private API: no public mode sees the ATen calls of a backward pass, or maps over their arguments.
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

SYNCHRONIZING_METHODS = ("item", "tolist", "numpy", "__bool__", "__float__", "__int__")


class TraceBackend:
    """Like a CUDA graph, a trace freezes Python values and branches, and uses fixed addresses.

    It does not model streams, generators or memory pools.
    """

    def __init__(self, device):
        pass

    def run_warmup_step(self, step):
        with _RejectSynchronizationMode():
            return step()

    def capture_step(self, step):
        with _CallRecorder() as recorder:
            output = step()

        @torch.no_grad()
        def replay():
            for operation, args, kwargs, destinations in recorder.calls:
                results = _to_sequence(operation(*args, **kwargs))
                for destination, result in zip(destinations, results, strict=True):
                    if isinstance(destination, Tensor) and not destination.is_set_to(result):
                        destination.copy_(result)
            return output

        return replay

    def close(self):
        pass


class _CallRecorder(TorchDispatchMode):
    """Records each kernel call with its input and output tensors."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.namespace == "aten" and not (func.is_view or torch.Tag.inplace_view in func.tags):
            call = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, _to_sequence(result)))
            self.calls.append((func, *call))
        return result


class _RejectSynchronizationMode(TorchFunctionMode):
    def __torch_function__(self, func, _, args=(), kwargs=None):
        if getattr(func, "__name__", "") in SYNCHRONIZING_METHODS:
            raise RuntimeError(f"called a synchronizing operation, {func.__name__}")
        return func(*args, **(kwargs or {}))


def _to_sequence(result):
    return result if isinstance(result, tuple | list) else [result]
