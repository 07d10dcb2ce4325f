import torch
from torch import nn

from lab.model import Normalizer


class DynamicTanh(Normalizer):
    """g · tanh(α x) + b

    Zhu et al. 2025, arXiv:2503.10622.
    """

    def __init__(self, size, config):
        super().__init__(size, config)  # makes the gain g, as self.weight
        self.alpha = nn.Parameter(torch.tensor(0.5))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, x):
        return self.weight * torch.tanh(self.alpha * x) + self.bias
