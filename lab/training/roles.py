"""Give an optimizer each role of a fused projection as a separate parameter.

An update that is not elementwise, such as a normalized or a preconditioned one, would otherwise
depend on whether a part stores its query, key and value in one tensor or in three.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lab.model.parts import Linear

RoleSizes = Mapping[Tensor, Sequence[int]]  # the row count of each role, by fused parameter


def get_role_sizes(model: nn.Module) -> RoleSizes:
    """Return the role sizes of each fused weight and bias that no plug-in has resized."""
    return {
        parameter: module.role_sizes
        for module in model.modules()
        if isinstance(module, Linear) and len(module.role_sizes) > 1
        for parameter in module.parameters(recurse=False)
        if parameter.shape[:1] == (sum(module.role_sizes),)
    }


class RoleParameters:
    """One parameter per role. It is a view of the fused parameter, or a copy if that is sharded."""

    def __init__(self, role_sizes: RoleSizes) -> None:
        self.role_sizes = role_sizes
        self.roles: dict[Tensor, list[Tensor]] = {}
        for fused, sizes in role_sizes.items():
            blocks = _split_rows(fused.detach(), sizes)
            self.roles[fused] = [nn.Parameter(rows, fused.requires_grad) for rows in blocks]
            # Callbacks may read the roles' gradients before the optimizer step.
            if fused.requires_grad and not _is_sharded(fused):
                fused.register_post_accumulate_grad_hook(self._split_gradient)

    def split_parameters(self, parameters: Iterable[Tensor]) -> list[Tensor]:
        return [role for parameter in parameters for role in self.roles.get(parameter, [parameter])]

    def register_hooks(self, optimizer: torch.optim.Optimizer) -> None:
        """Synchronize the roles that `optimizer` updates with their fused parameters."""
        optimized = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        fused = [
            parameter for parameter, roles in self.roles.items() if not optimized.isdisjoint(roles)
        ]
        optimizer.register_step_pre_hook(partial(self._load_roles, fused))
        optimizer.register_step_post_hook(partial(self._store_roles, fused))
        optimizer.register_load_state_dict_pre_hook(self._split_saved_state)

    def _split_gradient(self, fused: Tensor) -> None:
        if fused.grad is not None:
            blocks = _split_rows(fused.grad, self.role_sizes[fused])
            for role, rows in zip(self.roles[fused], blocks, strict=True):
                role.grad = rows

    @torch.no_grad()
    def _load_roles(self, parameters: list[Tensor], *_: object) -> None:
        for fused in parameters:
            blocks = _split_rows(fused.detach(), self.role_sizes[fused])
            for role, rows in zip(self.roles[fused], blocks, strict=True):
                if _is_sharded(fused):
                    role.copy_(rows)
                elif not role.is_set_to(rows):  # `.data` was reassigned
                    role.data = rows
            self._split_gradient(fused)

    @torch.no_grad()
    def _store_roles(self, parameters: list[Tensor], *_: object) -> None:
        for fused in parameters:
            roles = self.roles[fused]
            if _is_sharded(fused) or any(_is_reassigned(role, fused) for role in roles):
                fused.copy_(torch.cat(roles))
            for role in roles:
                role.grad = None

    def _split_saved_state(self, optimizer: torch.optim.Optimizer, saved: dict[str, Any]) -> Any:
        """Checkpoints up to 0.2.0 have one state per fused parameter. Only the run of an
        elementwise optimizer resumes from one, so its state can be split by rows."""
        groups = list(zip(optimizer.param_groups, saved["param_groups"], strict=False))
        if all(len(group["params"]) == len(saved_group["params"]) for group, saved_group in groups):
            return saved
        fused_by_role = {role: fused for fused, roles in self.roles.items() for role in roles}
        states: list[dict[str, Any]] = []
        split_groups = []
        for group, saved_group in groups:
            start = len(states)
            parameters = dict.fromkeys(
                fused_by_role.get(parameter, parameter) for parameter in group["params"]
            )
            for parameter, index in zip(parameters, saved_group["params"], strict=True):
                states += self._split_state(parameter, saved["state"].get(index, {}))
            split_groups.append(saved_group | {"params": list(range(start, len(states)))})
        return {"state": dict(enumerate(states)), "param_groups": split_groups}

    def _split_state(self, parameter: Tensor, state: dict[str, Any]) -> list[dict[str, Any]]:
        if not (sizes := self.role_sizes.get(parameter)):
            return [state]
        return [
            {
                name: value.split(sizes)[index].clone()
                if isinstance(value, Tensor) and value.shape == parameter.shape
                else deepcopy(value)
                for name, value in state.items()
            }
            for index in range(len(sizes))
        ]


def _is_sharded(tensor: Tensor) -> bool:
    """Detect a DTensor without importing its module, which is slow to import."""
    return hasattr(tensor, "device_mesh")


def _is_reassigned(role: Tensor, fused: Tensor) -> bool:
    """Some optimizers assign to `.data` instead of updating in place."""
    return role.untyped_storage().data_ptr() != fused.untyped_storage().data_ptr()


def _split_rows(tensor: Any, sizes: Sequence[int]) -> list[Tensor]:
    blocks = tensor.split(sizes)
    if _is_sharded(tensor):  # `split` replicates each block on every rank
        return [rows.redistribute(placements=tensor.placements) for rows in blocks]
    return list(blocks)
