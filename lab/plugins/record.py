"""The record that identifies a plug-in in a config."""

from pydantic import BaseModel, ConfigDict


class Plugin(BaseModel):
    """A user's Python file, with its digest and the digests of the local files that it imports."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    path: str
    sha256: str
    imports: tuple[tuple[str, str], ...] = ()  # a path such as "helpers/norms.py", and its digest
