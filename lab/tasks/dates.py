"""`task=dates`: from a French date to ISO, as in "27 juin 2020" → "2020-06-27"."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date

import numpy as np

from lab.data.tokenizers import Tokenizer, make_unknown_symbol_error
from lab.errors import InputError
from lab.storage.io import compute_digest
from lab.tasks.pair_format import PairFormat, TranslationPrompter
from lab.tasks.pairs import PairTask, RaggedTokens, TokenizedPairs
from lab.tasks.prompting import log
from lab.tasks.task import Shape

MONTHS = (
    "janvier",
    "février",
    "mars",
    "avril",
    "mai",
    "juin",
    "juillet",
    "août",
    "septembre",
    "octobre",
    "novembre",
    "décembre",
)
SYMBOLS = [*"0123456789- ", *MONTHS]
DATE_ORDINALS = range(date(1950, 1, 1).toordinal(), date(2050, 1, 1).toordinal())
VALIDATION_DATE_COUNT = 1000


def _normalize_text(text: str) -> str:
    """Convert to lower case and remove accents."""
    decomposed = unicodedata.normalize("NFKD", text.lower())
    return "".join(letter for letter in decomposed if not unicodedata.combining(letter))


TOKEN_IDS = {_normalize_text(symbol): token for token, symbol in enumerate(SYMBOLS)}


class DateTokenizer(Tokenizer, kind="dates"):
    """One token for each digit and each month. "1er Août 2021" encodes as "1 août 2021"."""

    size = len(SYMBOLS)

    def encode(self, text: str) -> np.ndarray:
        text = " ".join(_normalize_text(text).split())
        text = re.sub(r"^(le )?0?(\d+)(er)? ?(?=[^\W\d])", r"\2 ", text)
        try:
            return np.array([TOKEN_IDS[symbol] for symbol in re.findall(r"[^\W\d]+|.", text)])
        except KeyError as error:
            raise make_unknown_symbol_error(
                error.args[0], "Write the date in French, as in 27 juin 2020."
            ) from None

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(SYMBOLS[token] for token in tokens)


class DatePrompter(TranslationPrompter):
    """Validates the prompt as a date, because the model outputs a date for any input."""

    example_prompt = "27 juin 2020"

    def tokenize_text(self, text: str) -> list[int]:
        normalized = self.tokenizer.decode(super().tokenize_text(text))
        if not (match := re.fullmatch(rf"(\d\d?) ?({'|'.join(MONTHS)}) ?(\d{{4}})", normalized)):
            raise InputError(f"{text!r} is not a day, a month and a year. Write: 27 juin 2020.")
        day, month, year = match.groups()
        try:
            ordinal = date(int(year), MONTHS.index(month) + 1, int(day)).toordinal()
        except ValueError:
            raise InputError(f"The calendar has no {day} {month} {year}. Check the day.") from None
        if ordinal not in DATE_ORDINALS:
            years = (date.fromordinal(DATE_ORDINALS[index]).year for index in (0, -1))
            log.warning("Note: the model was trained only on the years %d to %d.", *years)
        return super().tokenize_text(f"{day} {month} {year}")


class Dates(PairTask):
    families = ("encoder_decoder",)
    prompter = DatePrompter

    def __init__(self, shape: Shape) -> None:
        ordinals = np.random.default_rng(0).permutation(DATE_ORDINALS).tolist()
        days = [date.fromordinal(ordinal) for ordinal in ordinals]
        french = [[*str(day.day), " ", MONTHS[day.month - 1], " ", *str(day.year)] for day in days]
        pairs = TokenizedPairs(
            _encode_rows(french), _encode_rows([day.isoformat() for day in days])
        )
        if shape.context < (min_context := pairs.targets.lengths.max() + 1):
            raise InputError(
                f"A date takes {min_context} tokens. Use context={min_context} or more."
            )
        held_out, train = np.split(np.arange(len(pairs)), [VALIDATION_DATE_COUNT])
        fingerprint = compute_digest(pairs.sources.stream.tobytes(), pairs.targets.stream.tobytes())
        pair_format = PairFormat(DateTokenizer(), shape)
        super().__init__(pair_format, pairs[train], pairs[held_out], fingerprint)


def _encode_rows(rows: Sequence[Sequence[str]]) -> RaggedTokens:
    token_ids = {symbol: token for token, symbol in enumerate(SYMBOLS)}
    stream = np.array([token_ids[symbol] for row in rows for symbol in row], np.uint8)
    return RaggedTokens.from_lengths(stream, np.array([len(row) for row in rows]))
