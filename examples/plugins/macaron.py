from lab.model import Layout


class Macaron(Layout):
    """place(ffn / 2), then place(attention), then place(cross), then place(ffn / 2)

    Lu et al. 2019, arXiv:1906.02762.
    """

    def __init__(self, parts, branches, placement):
        first_ffn = type(branches["ffn"])(parts.at("first_ffn"))  # same class, separate weights
        super().__init__(parts, {"first_ffn": first_ffn, **branches}, placement)

    def forward(self, x, context):
        for name, placement in self.placements.items():
            f = self.update(name, context)
            x = placement(x, (lambda x, f=f: f(x) * 0.5) if name.endswith("ffn") else f)
        return x
