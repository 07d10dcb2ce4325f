import torch

from lab.training.optimizers import Optimizer


class Lion(Optimizer):
    """sign(β₁ m + (1 − β₁) g), and then m ← β₂ m + (1 − β₂) g

    Chen et al. 2023, arXiv:2302.06675. It needs a smaller lr than AdamW does.
    """

    def __init__(self, config, beta1: float = 0.9, beta2: float = 0.99):
        super().__init__(config)
        self.beta1, self.beta2 = beta1, beta2

    def direction(self, gradient, state):
        if not state:
            state["momentum"] = torch.zeros_like(gradient)
        direction = state["momentum"].lerp(gradient, 1 - self.beta1).sign()
        state["momentum"].lerp_(gradient, 1 - self.beta2)
        return direction
