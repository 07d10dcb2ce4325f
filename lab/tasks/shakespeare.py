"""`task=shakespeare`: Tiny Shakespeare, compiled by Andrej Karpathy, in the public domain."""

from pathlib import Path

lazy import pooch

from lab.data.corpus import prepare_corpus
from lab.data.source import DataSource
from lab.errors import InputError
from lab.storage.cache_directory import get_cache_directory
from lab.tasks.language import LanguageTask
from lab.tasks.task import Shape

URL = (
    "https://raw.githubusercontent.com/karpathy/char-rnn/"
    "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt"
)
SHA256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"
VALIDATION_SIZE = 200_000  # exceeds the last tenth of the text, so all of that is used


class Shakespeare(LanguageTask):
    def __init__(
        self,
        shape: Shape,
        tokenizer: str = "characters",  # or bytes, bpe, bpe-SIZE, a tokenizer.json, or a Hub name
    ) -> None:
        source = DataSource(str(download_shakespeare()))
        super().__init__(prepare_corpus(source, tokenizer, VALIDATION_SIZE), shape)


def download_shakespeare() -> Path:
    path = get_cache_directory() / "tinyshakespeare.txt"
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(URL, SHA256, path.name, path.parent)
    except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong checksum
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        checksum_note = f"{path} has the wrong checksum. " if path.exists() else ""
        raise InputError(
            f"{checksum_note}Cannot download Tiny Shakespeare ({cause}). "
            f"Fetch {URL} another way, and save it as {path}"
        ) from None
    return path
