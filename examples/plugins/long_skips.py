import torch
from torch import nn

from lab.model import Wiring


class LongSkips(Wiring):
    """xₗ₊₁ = layer(xₗ) + λₗ · xₗ₊₁₋ₛ, for a skip over s layers"""

    def __init__(self, parts, span: int = 2):
        super().__init__(parts)
        self.span = span
        self.strengths = nn.Parameter(torch.zeros(parts.depth))

    def forward(self, x, layers, context):
        streams = [x]
        for layer, strength in zip(layers, self.strengths, strict=True):
            skip = streams[max(len(streams) - self.span, 0)]
            streams.append(layer(streams[-1]) + strength * skip)
        return streams[-1]
