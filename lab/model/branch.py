"""Branches: they map the residual stream to an update."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from lab.config.instantiate import Configurable
from lab.model.context import Context
from lab.model.parts import Parts


class Branch(nn.Module, Configurable, ABC):
    """Maps the stream (B, T, D) to an update (B, T, D)."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, x: Tensor, context: Context) -> Tensor: ...


class Projected(Branch):
    """A branch whose input passes through one linear map, which a layout may fuse with others."""

    project: nn.Linear

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return self.mix(self.project(x), context)

    @abstractmethod
    def mix(self, projected: Tensor, context: Context) -> Tensor: ...
