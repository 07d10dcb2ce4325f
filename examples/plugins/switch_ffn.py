import torch
from torch import nn
from torch.nn import functional as F

from lab.model import Branch, FeedForward


class SwitchFFN(Branch):
    """pᵢ · FFNᵢ(x), for the most probable i under p = softmax(x W)

    Fedus et al. 2021, arXiv:2101.03961.
    """

    def __init__(self, parts, routes: int = 4, balance_weight: float = 0.01):
        super().__init__(parts)
        self.router = parts.projection(router=routes)
        self.ffns = nn.ModuleList(FeedForward(parts.at(route)) for route in range(routes))
        self.balance_weight = balance_weight
        self.idle_parameters = sum(weight.numel() for weight in self.ffns[1:].parameters())

    def forward(self, x, context):
        tokens = x.flatten(0, 1)
        probabilities = self.router(tokens).softmax(dim=-1)
        gate, route = probabilities.max(dim=-1)
        update = torch.zeros_like(tokens)
        for index, ffn in enumerate(self.ffns):
            is_routed = route == index
            update[is_routed] = ffn(tokens[is_routed], context).to(update.dtype)

        load = F.one_hot(route, len(self.ffns)).float().mean(dim=0)
        imbalance = len(self.ffns) * (load * probabilities.mean(dim=0)).sum()
        context.add_loss(self.balance_weight * imbalance)
        context.log("busiest_route", load.max())
        return (gate[:, None] * update).view_as(x)
