"""Placements: the positions of the norms relative to a branch f."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from lab.config.instantiate import Configurable
from lab.model.parts import Parts

BranchFunction = Callable[[Tensor], Tensor]


class Placement(nn.Module, Configurable, ABC):
    """Maps the stream x and a branch f to the next stream."""

    needs_final_norm = True  # false where the stream leaves each layer normalized

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.norm = parts.norm()

    @staticmethod
    def gain(parts: Parts) -> float:
        """The scale of the branches' initial weights, except those of queries and keys."""
        return 1.0

    @abstractmethod
    def forward(self, x: Tensor, f: BranchFunction) -> Tensor: ...


class Pre(Placement):
    """x + f(norm(x))

    Xiong et al. 2020, arXiv:2002.04745.
    """

    def forward(self, x: Tensor, f: BranchFunction) -> Tensor:
        return x + f(self.norm(x))


class Post(Placement):
    """norm(x + f(x))

    Vaswani et al. 2017, arXiv:1706.03762.
    """

    needs_final_norm = False

    def forward(self, x: Tensor, f: BranchFunction) -> Tensor:
        return self.norm(x + f(x))


class Sandwich(Placement):
    """x + norm(f(norm(x)))

    Gemma 2, arXiv:2408.00118.
    """

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.output_norm = parts.norm()

    def forward(self, x: Tensor, f: BranchFunction) -> Tensor:
        return x + self.output_norm(f(self.norm(x)))


class Output(Placement):
    """x + norm(f(x))

    OLMo 2, arXiv:2501.00656.
    """

    def forward(self, x: Tensor, f: BranchFunction) -> Tensor:
        return x + self.norm(f(x))


class DeepNorm(Placement):
    """norm(α x + f(x)), where the branch's weights start β times as large"""

    needs_final_norm = False

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.alpha, self.beta = _compute_alpha_beta(parts)

    @staticmethod
    def gain(parts: Parts) -> float:
        return _compute_alpha_beta(parts)[1]

    def forward(self, x: Tensor, f: BranchFunction) -> Tensor:
        return self.norm(self.alpha * x + f(x))

    def describe_equation(self) -> tuple[str, str]:
        return f"norm(α x + f(x)), α = {self.alpha:.4g}", (
            "Wang et al. 2022, arXiv:2203.00555. "
            f"The branches' weights start β = {self.beta:.4g} times as large."
        )


def _compute_alpha_beta(parts: Parts) -> tuple[float, float]:
    depths = parts.config.stack_depths
    depth = depths[parts.stack]
    if len(depths) == 1:
        return (2 * depth) ** 0.25, (8 * depth) ** -0.25
    if parts.stack == "decoder":
        return (3 * depth) ** 0.25, (12 * depth) ** -0.25
    depth_factor = (depth**4 * depths["decoder"]) ** (1 / 16)
    return 0.81 * depth_factor, 0.87 / depth_factor
