"""`task=code`: language modeling on the bytes of Python's standard library."""

from collections.abc import Mapping
from typing import Any

from lab.data import standard_library
from lab.tasks.language import LanguageTask
from lab.tasks.task import Shape


class Code(LanguageTask):
    def __init__(self, shape: Shape) -> None:
        super().__init__(standard_library.load_corpus(shape.corpus_paths), shape)

    @classmethod
    def uses_default_corpus(cls, arguments: Mapping[str, Any]) -> bool:
        return True
