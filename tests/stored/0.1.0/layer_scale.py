import torch
from torch import nn

from lab.model import Placement


class LayerScale(Placement):
    """x + λ ⊙ f(norm(x))

    Touvron et al. 2021, arXiv:2103.17239.
    """

    def __init__(self, parts):
        super().__init__(parts)  # makes self.norm
        self.scale = nn.Parameter(torch.full((parts.config.width,), 0.1))

    def forward(self, x, f):
        return x + self.scale * f(self.norm(x))
