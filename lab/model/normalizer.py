"""Normalizers: they rescale each token's features."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lab.config.fields import Positive
from lab.config.instantiate import Configurable
from lab.config.schema import ModelConfig
from lab.model import kernels


class Normalizer(nn.Module, Configurable, ABC):
    """Maps (..., size) to (..., size), with a learned gain."""

    def __init__(self, size: int, config: ModelConfig, eps: Positive = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(size))

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor: ...


class LayerNorm(Normalizer):
    """g · (x − mean(x)) / √(var(x) + ε) + b"""

    def __init__(self, size: int, config: ModelConfig) -> None:
        super().__init__(size, config)
        self.bias = nn.Parameter(torch.zeros(size)) if config.bias else None

    def forward(self, x: Tensor) -> Tensor:
        return kernels.apply_layer_norm(x, self.weight, self.bias, self.eps)

    def describe_equation(self) -> tuple[str, str]:
        shift = "" if self.bias is None else " + b"
        return f"g · (x − mean(x)) / √(var(x) + ε){shift}", "Ba et al. 2016, arXiv:1607.06450."


class RMSNorm(Normalizer):
    """g · x / √(mean(x²) + ε)

    Zhang and Sennrich 2019, arXiv:1910.07467.
    """

    def forward(self, x: Tensor) -> Tensor:
        return kernels.apply_rms_norm(x, self.weight, self.eps)
