"""Layouts: how one layer combines its branches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lab.config.instantiate import Configurable
from lab.errors import InputError
from lab.model.branch import Branch, Projected
from lab.model.context import Context
from lab.model.convolution import ShortConv
from lab.model.kernels import Dropout
from lab.model.parts import Linear, Parts
from lab.model.residual import BranchFunction, DeepNorm, Placement, Post, Pre


class Layout(nn.Module, Configurable, ABC):
    """One layer. `branches` holds attention, cross (in an encoder-decoder's decoder) and ffn."""

    def __init__(
        self, parts: Parts, branches: Mapping[str, Branch], placement: Callable[[], Placement]
    ) -> None:
        super().__init__()
        self.branches = nn.ModuleDict(branches)
        self.placements = nn.ModuleDict({name: placement() for name in self.placed(parts)})
        self.dropout = Dropout(parts.config.dropout)
        self.short_convs = nn.ModuleDict()
        if size := parts.config.short_conv:
            for name in branches:
                conv_parts = parts.at(name).at("short_conv")
                self.short_convs[name] = ShortConv(conv_parts, parts.config.width, size)

    def placed(self, parts: Parts) -> list[str]:
        """Return the names of the placements to create: by default, one per branch."""
        return list(self.branches)

    def update(self, name: str, context: Context) -> BranchFunction:
        """Return the branch `name`, followed by dropout, as a function of the stream."""
        return lambda x: self.dropout(self._apply_branch(name, x, context))

    def _apply_branch(self, name: str, x: Tensor, context: Context) -> Tensor:
        if name in self.short_convs:  # Allen-Zhu 2025, arXiv:2512.17351
            x = x + self.short_convs[name](x, context)
        return self.branches[name](x, context)

    @abstractmethod
    def forward(self, x: Tensor, context: Context) -> Tensor: ...


class Sequential(Layout):
    """place(attention), then place(cross), then place(ffn)"""

    def forward(self, x: Tensor, context: Context) -> Tensor:
        for name, placement in self.placements.items():
            x = placement(x, self.update(name, context))
        return x

    def describe_equation(self) -> tuple[str, str]:
        equation = ", then ".join(f"place({name})" for name in self.branches)
        return equation, "Vaswani et al. 2017, arXiv:1706.03762."


class Parallel(Layout):
    """place(attention + cross + ffn), or with a norm for each, x + Σ (place(branch) − x)"""

    def __init__(
        self,
        parts: Parts,
        branches: Mapping[str, Branch],
        placement: Callable[[], Placement],
        shared_norm: bool = True,  # false: each branch has its own norm, as in GPT-NeoX
        fused: bool = True,  # compute all input projections in one matmul
    ) -> None:
        self.shared_norm = shared_norm
        super().__init__(parts, branches, placement)
        if not (shared_norm or fused):
            raise InputError(
                "Branches with separate norms are never fused. Remove block.fused=false."
            )
        if not shared_norm and isinstance(self.placements["ffn"], Post | DeepNorm):
            raise InputError(
                f"norm={parts.config.norm.name} has one norm, after the sum of the branches. "
                "Remove block.shared_norm=false, or use norm=pre, sandwich or output."
            )
        is_fusable = all(_is_fusable(branch, parts.config.bias) for branch in branches.values())
        self.fused = fused and is_fusable and not self.short_convs

    def placed(self, parts: Parts) -> list[str]:
        return ["shared"] if self.shared_norm else list(self.branches)

    def forward(self, x: Tensor, context: Context) -> Tensor:
        if self.shared_norm:
            return self.placements["shared"](x, partial(self._sum_branches, context=context))
        streams = [
            placement(x, self.update(name, context)) for name, placement in self.placements.items()
        ]
        return torch.sub(sum(streams[1:], streams[0]), x, alpha=len(streams) - 1)

    def describe_equation(self) -> tuple[str, str]:
        equation, source = "x + Σ (place(branch) − x)", "GPT-NeoX, arXiv:2204.06745."
        if self.shared_norm:
            equation, source = f"place({' + '.join(self.branches)})", "PaLM, arXiv:2204.02311."
        if "cross" in self.branches or any(type(p) is not Pre for p in self.placements.values()):
            source += " This combination is the lab's own definition."
        return equation, source

    def _sum_branches(self, x: Tensor, context: Context) -> Tensor:
        branches: list = list(self.branches.values())
        # For the few tokens of a cached step, concatenating the weights costs more than it saves.
        if self.fused and context.cache is None:
            inputs = _apply_fused_linears(x, [branch.project for branch in branches])
            updates = [branch.mix(y, context) for branch, y in zip(branches, inputs, strict=True)]
        else:
            updates = [self._apply_branch(name, x, context) for name in self.branches]
        return self.dropout(sum(updates[1:], updates[0]))


def _is_fusable(branch: Branch, bias: bool) -> bool:
    """False for a plug-in that overrides `forward`, or whose projection differs in type or bias."""
    project = getattr(branch, "project", None)
    is_default = type(branch).forward is Projected.forward and type(project) in (Linear, nn.Linear)
    return is_default and isinstance(project, nn.Linear) and (project.bias is not None) == bias


def _apply_fused_linears(x: Tensor, linears: list[nn.Linear]) -> tuple[Tensor, ...]:
    weight = torch.cat([linear.weight for linear in linears])
    bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    return F.linear(x, weight, bias).split([linear.out_features for linear in linears], dim=-1)


def disable_branch_fusion[Module: nn.Module](model: Module) -> Module:
    """Make `model` call each branch's `forward`, so that hooks fire. Modifies it in place."""
    for layout in model.modules():
        if isinstance(layout, Parallel):
            layout.fused = False
    return model
