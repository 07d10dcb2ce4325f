"""Constrained types for setting values. Plug-ins import them by these names.

`Whole` is an integer from 0, `Count` an integer from 1, and `Size` a tensor dimension. `Share`
is in [0, 1], `Fraction` in (0, 1] and `Probability` in [0, 1). `Family` is the value of `arch`.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


Whole = Annotated[int, BeforeValidator(reject_boolean), Field(ge=0, lt=2**31)]
Count = Annotated[Whole, Field(ge=1)]
Size = Annotated[Count, Field(le=2**20)]
KernelSize = Annotated[Count, Field(le=1024)]
NonNegative = Annotated[float, BeforeValidator(reject_boolean), Field(ge=0)]
Positive = Annotated[NonNegative, Field(gt=0)]
Probability = Annotated[NonNegative, Field(lt=1)]
Share = Annotated[NonNegative, Field(le=1)]
Fraction = Annotated[Share, Field(gt=0)]
Family = Literal["decoder", "encoder", "encoder_decoder"]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def require_condition(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
