"""`task=copy`: selective copying. "..c.a...d.???" asks for c, a and d, one at each question mark.

The letters' positions differ in each sequence, so a model must select them by content.
Poli et al. 2024, arXiv:2403.17844.
"""

from string import ascii_lowercase

import numpy as np

from lab.config.fields import Count
from lab.errors import InputError
from lab.tasks.prompting import GenerateFunction, Prompter, TextGenerator
from lab.tasks.synthetic import SAMPLE_COUNT, SyntheticTask
from lab.tasks.task import IGNORE, Batch, Shape

SYMBOLS = ".?" + ascii_lowercase[:16]
BLANK_ID, QUERY_ID, FIRST_LETTER_ID = 0, 1, 2


def generate_copied_tokens(
    generate: GenerateFunction, input_tokens: list[int], letter_count: int
) -> list[int]:
    prompts = [input_tokens + [QUERY_ID] * count for count in range(1, letter_count + 1)]
    return [token for (token,) in generate(prompts, 1)]


class CopyPrompter(Prompter):
    """Answers with the letters of the prompt: "c.a..d" gives "cad"."""

    def generate_answer(self, text: str, generator: TextGenerator) -> str:
        letter_count = self.config.task.letters
        if generator.max_new_tokens:
            raise InputError(f"A copy model answers with {letter_count} tokens. Remove `tokens`.")
        tokens = self.encode_prompt(text.strip().rstrip("?"))
        max_length = self.config.context - letter_count
        if (
            QUERY_ID in tokens
            or len(tokens) - tokens.count(BLANK_ID) != letter_count
            or len(tokens) > max_length
        ):
            raise InputError(
                f"The prompt must be {letter_count} letters from a to p among dots, "
                f"and at most {max_length} characters long."
            )
        tokens += [BLANK_ID] * (max_length - len(tokens))
        return self.tokenizer.decode(
            generate_copied_tokens(generator.generate, tokens, letter_count)
        )


class Copy(SyntheticTask):
    symbols = SYMBOLS
    prompter = CopyPrompter

    def __init__(
        self,
        shape: Shape,
        letters: Count = 8,  # letters to copy; the rest of the context is blanks and queries
    ) -> None:
        super().__init__(shape)
        if shape.context < 2 * letters:
            raise InputError(
                f"task.letters={letters} takes {2 * letters} tokens. "
                f"Use context={2 * letters} or more, or fewer letters."
            )
        self.letter_count, self.input_length = letters, shape.context - letters

    def batch(self, rng: np.random.Generator, size: int) -> Batch:
        letters = rng.integers(FIRST_LETTER_ID, self.vocab_size, size=(size, self.letter_count))
        permutations = rng.random((size, self.input_length)).argsort(axis=1)
        positions = np.sort(permutations[:, : self.letter_count])
        tokens = np.full((size, self.shape.context), BLANK_ID, np.int64)
        np.put_along_axis(tokens, positions, letters, axis=1)
        targets = np.full_like(tokens, IGNORE)
        tokens[:, self.input_length :], targets[:, self.input_length :] = QUERY_ID, letters
        return Batch(tokens, targets)

    def sample(self, generate: GenerateFunction) -> str:
        rows = self.held_out[0].tokens[:SAMPLE_COUNT, : self.input_length].tolist()
        decode = self.tokenizer.decode
        return "\n".join(
            f"{decode(row)} → {decode(generate_copied_tokens(generate, row, self.letter_count))}"
            for row in rows
        )
