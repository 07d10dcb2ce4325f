"""The options that control how the next token is sampled."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from lab.config.fields import Count, FrozenModel, NonNegative, Share, Whole, require_condition

MIN_POSITIVE_VALUE = 1e-30  # much smaller values underflow to zero in fp32


class SamplingOptions(FrozenModel):
    """Greedy by default. `top_k` or `top_p` alone samples at temperature 1."""

    tokens: Annotated[Count, Field(le=1_000_000)] | None = None
    temperature: NonNegative | None = None
    top_k: Count | None = None
    top_p: Annotated[Share, Field(ge=MIN_POSITIVE_VALUE)] | None = None
    seed: Whole | None = None

    @property
    def selection_arguments(self) -> dict[str, Any]:
        """The keyword arguments shared by `generate_tokens` and `select_next_tokens`."""
        default = 1.0 if self.top_k or self.top_p else 0.0
        temperature = default if self.temperature is None else self.temperature
        temperature = temperature and max(temperature, MIN_POSITIVE_VALUE)
        return {"temperature": temperature, "top_k": self.top_k, "top_p": self.top_p}

    @model_validator(mode="after")
    def _reject_unused_options(self) -> Self:
        for name in ("top_k", "top_p", "seed"):
            require_condition(
                getattr(self, name) is None or self.selection_arguments["temperature"],
                f"{name} has no effect on greedy decoding. Remove it, or set temperature above 0.",
            )
        return self
