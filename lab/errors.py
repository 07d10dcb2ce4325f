"""The exceptions that end a command, and the exit status of each."""

import errno
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from signal import SIGINT

MIN_SIMILARITY = 0.75


class InputError(ValueError):
    """Invalid input. The message names the cause and the fix."""


class RunError(RuntimeError):
    """A run crashed. The message names the run and its log file."""


class Interrupted(BaseException):
    """A signal stopped the work, after every active run saved a checkpoint."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def make_unknown_choice_error(
    category: str, value: object, valid_choices: Iterable[str]
) -> InputError:
    """Return an error that suggests the closest choice, and lists the choices if they are few."""
    choices = sorted(valid_choices)
    message = f"Unknown {category} '{value}'."
    if match := find_close_match(str(value), choices):
        message += f" Did you mean '{match}'?"
    if len(choices) > 16:
        return InputError(f"{message} `python -m lab.run --help` lists the choices.")
    return InputError(f"{message} Choose from: {', '.join(choices)}.")


def find_close_match(value: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `value` most likely misspells, or None if none is similar enough."""
    similarities = {
        choice: _compute_similarity(value.lower(), choice.lower()) for choice in choices
    }
    best = max(similarities, key=similarities.__getitem__, default=None)
    return best if best is not None and similarities[best] >= MIN_SIMILARITY else None


def _compute_similarity(value: str, choice: str) -> float:
    """Ignore a shared section prefix, which would make all keys of one section similar."""
    section, _, name = choice.rpartition(".")
    if section and value == name:  # only the section is missing
        return MIN_SIMILARITY
    if value.startswith(f"{section}."):
        value, choice = value.removeprefix(f"{section}."), name
    matcher = SequenceMatcher(None, value, choice)
    matching_count = sum(block.size for block in matcher.get_matching_blocks())
    # The ratio of a single typo in a three-character name is only 2/3.
    has_one_typo = matching_count >= 2 and max(len(value), len(choice)) - matching_count == 1
    return max(matcher.ratio(), MIN_SIMILARITY * has_one_typo)


def is_disk_full(error: BaseException | None) -> bool:
    """Return whether `error`, or an exception that caused it, reports a full disk or quota."""
    if error is None:
        return False
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    return is_disk_full(error.__cause__ or error.__context__)


def format_disk_full_message(path: object) -> str:
    return f"Cannot write {path}: the disk is full. Free space, then repeat the command to resume."


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Convert each expected exception into one message and an exit status, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal encoding may lack some characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except InputError as error:
        _exit_with_message(2, f"Error: {error}")
    except BrokenPipeError:  # the reading process, such as `head`, closed the pipe
        sys.exit(1)
    except (RunError, OSError) as error:
        if isinstance(error, OSError) and error.errno and is_disk_full(error):
            _exit_with_message(1, f"Error: {format_disk_full_message(error.filename or 'a file')}")
        _exit_with_message(1, f"Error: {error}")
    except Interrupted as interruption:
        _exit_with_message(128 + interruption.signal, "Stopped. Repeat the command to resume.")
    except KeyboardInterrupt:
        _exit_with_message(128 + SIGINT, "Stopped.")


def _exit_with_message(status: int, message: str) -> None:
    with suppress(OSError):  # the terminal may be closed
        print(message, file=sys.stderr)
    sys.exit(status)
