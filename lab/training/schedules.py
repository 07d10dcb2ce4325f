"""Schedules: the learning rate at each step."""

import math
from abc import ABC, abstractmethod

from lab.config.fields import Fraction, Share
from lab.config.instantiate import Configurable
from lab.config.schema import RunConfig


class Schedule(Configurable, ABC):
    """A linear warm-up to `lr`, and then that rate times `height`."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        self.warmup = config.steps // 10 if config.warmup is None else config.warmup

    def rate(self, step: int) -> float:
        """Return the learning rate of update number `step`, counted from 1."""
        if step <= self.warmup:
            return self.config.lr * step / self.warmup
        done = (step - 1 - self.warmup) / (self.config.steps - self.warmup)
        return self.config.lr * self.height(done, step)

    @abstractmethod
    def height(self, done: float, step: int) -> float:
        """Return the multiple of `lr`. `done` rises from 0 after the warm-up toward 1."""


class Constant(Schedule):
    def height(self, done: float, step: int) -> float:
        return 1.0


class InverseSqrt(Schedule):
    def height(self, done: float, step: int) -> float:
        return math.sqrt(max(self.warmup, 1) / step)


class Cosine(Schedule):
    def __init__(
        self,
        config: RunConfig,
        floor: Share = 0.1,  # the last rate, as a fraction of lr
    ) -> None:
        super().__init__(config)
        self.floor = floor

    def height(self, done: float, step: int) -> float:
        return self.floor + (1 - self.floor) * ((1 + math.cos(math.pi * done)) / 2)


class Linear(Schedule):
    def __init__(
        self,
        config: RunConfig,
        floor: Share = 0.0,  # the last rate, as a fraction of lr
    ) -> None:
        super().__init__(config)
        self.floor = floor

    def height(self, done: float, step: int) -> float:
        return self.floor + (1 - self.floor) * (1 - done)


class WarmupStableDecay(Linear):
    def __init__(
        self,
        config: RunConfig,
        decay: Fraction = 0.2,  # the fraction of the run spent decaying
    ) -> None:
        super().__init__(config)
        self.decay = decay

    def height(self, done: float, step: int) -> float:
        return self.floor + (1 - self.floor) * min(1.0, (1 - done) / self.decay)
