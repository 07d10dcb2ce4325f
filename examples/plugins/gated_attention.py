from lab.model import SelfAttention


class GatedAttention(SelfAttention):
    """(heads(x) ⊙ sigmoid(x Wg)) Wo

    Qiu et al. 2025, arXiv:2505.06708.
    """

    def __init__(self, parts):
        super().__init__(parts)
        self.gate = parts.projection(gate=parts.config.width)

    def forward(self, x, context):
        heads = self.heads(self.project(x), context)  # with the mask, positions and cache
        return self.output(heads * self.gate(x).sigmoid())
