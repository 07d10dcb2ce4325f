import torch
from torch import nn
from torch.nn import functional as F

from lab.model import SelfAttention


class ConvolvedAttention(SelfAttention):
    """attention(x + conv(x)), where conv reads each feature of the last few tokens

    After So et al. 2021, arXiv:2109.08668, who convolve the queries, keys and values.
    """

    def __init__(self, parts, taps: int = 3):
        super().__init__(parts)
        width, self.history_length = parts.config.width, taps - 1
        self.conv = nn.Conv1d(width, width, taps, groups=width, bias=False)

    def forward(self, x, context):
        states = context.cache.states if context.cache else {}
        if self.conv in states:  # in generation, x is only the new tokens
            padded = torch.cat([states[self.conv], x], dim=1)
        else:
            padded = F.pad(x, (0, 0, self.history_length, 0))
        states[self.conv] = padded[:, x.shape[1] :]
        return super().forward(x + self.conv(padded.mT).mT, context)
