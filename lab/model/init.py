"""Initialization schemes: the distribution of the weights, and width-dependent multipliers."""

from abc import ABC, abstractmethod

from torch import Generator, Tensor, nn

from lab.config.fields import Count, Positive
from lab.config.instantiate import Configurable, instantiate_part
from lab.config.schema import ModelConfig


class Init(Configurable, ABC):
    width_ratio = 1.0  # μP's m: divides the logits, and Adam's learning rate for hidden matrices

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    @abstractmethod
    def matrix(self, weight: Tensor, gain: float, generator: Generator) -> None:
        """Fill a matrix (outputs, inputs) in place, scaled by `gain`."""

    def output_gain(self, branches: int) -> float:
        """Return the gain of the output projections, in a stack of `branches` branches."""
        return 1.0

    def table_std(self, small: bool) -> float:
        """`small` embeddings, which are scaled up or used as the head, have rows of unit norm."""
        return self.config.width**-0.5 if small else 1.0

    def table(self, weight: Tensor, small: bool, generator: Generator) -> None:
        """Fill rows of embeddings in place."""
        weight.normal_(0, self.table_std(small), generator=generator)

    def attention_scale(self, head_size: int) -> float:
        return head_size**-0.5

    @property
    def embedding_scale(self) -> float:
        """Under μP this uses the base width, so that embeddings do not grow with the width."""
        return (self.config.width / self.width_ratio) ** 0.5 if self.config.scale_embeddings else 1


def build_init(config: ModelConfig) -> Init:
    return instantiate_part("init", config.init, config)


class Xavier(Init):
    """U(±√(6 / (fan in + fan out)))

    Glorot and Bengio 2010.
    """

    def matrix(self, weight: Tensor, gain: float, generator: Generator) -> None:
        nn.init.xavier_uniform_(weight, gain, generator)


class ZeroOutput(Init):
    """N(0, 1 / fan in), and output projections of zero"""

    def matrix(self, weight: Tensor, gain: float, generator: Generator) -> None:
        weight.normal_(0, gain * weight.shape[1] ** -0.5, generator=generator)

    def output_gain(self, branches: int) -> float:
        return 0.0


class Orthogonal(ZeroOutput):
    """Orthogonal matrices and embeddings, and output projections of zero

    Saxe et al. 2014, arXiv:1312.6120. Equal singular values reduce variance between seeds.
    """

    def matrix(self, weight: Tensor, gain: float, generator: Generator) -> None:
        _fill_orthogonal(weight, gain * weight.shape[1] ** -0.5, generator)

    def table(self, weight: Tensor, small: bool, generator: Generator) -> None:
        _fill_orthogonal(weight, self.table_std(small), generator)


def _fill_orthogonal(weight: Tensor, std: float, generator: Generator) -> None:
    """Fill `weight` with an orthogonal matrix whose entries' root mean square is `std`."""
    nn.init.orthogonal_(weight, std * max(weight.shape) ** 0.5, generator)


class GPT2(Init):
    """N(0, std²), and output projections divided by √(branches in the stack)

    Radford et al. 2019.
    """

    def __init__(self, config: ModelConfig, std: Positive = 0.02) -> None:
        super().__init__(config)
        self.std = std

    def matrix(self, weight: Tensor, gain: float, generator: Generator) -> None:
        weight.normal_(0, gain * self.std * self.width_ratio**-0.5, generator=generator)

    def output_gain(self, branches: int) -> float:
        return branches**-0.5

    def table_std(self, small: bool) -> float:
        return self.std


class MuP(GPT2):
    """GPT-2's, with hidden matrices divided by √m for m = width / base width

    Yang et al. 2022, arXiv:2203.03466.
    """

    def __init__(
        self,
        config: ModelConfig,
        base_width: Count = 64,  # the width at which std and lr apply unscaled
    ) -> None:
        super().__init__(config)
        self.width_ratio = config.width / base_width

    def attention_scale(self, head_size: int) -> float:
        return head_size**-1.0
