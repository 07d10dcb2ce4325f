from torch.nn import functional as F

from lab.model import Branch


class NormFormerFFN(Branch):
    """norm(gelu(x W₁)) W₂

    Shleifer et al. 2021, arXiv:2110.09456.
    """

    def __init__(self, parts):
        super().__init__(parts)
        self.project = parts.projection(hidden=parts.config.hidden)
        self.norm = parts.norm(parts.config.hidden)
        self.output = parts.output(parts.config.hidden)

    def forward(self, x, context):
        return self.output(self.norm(F.gelu(self.project(x))))
