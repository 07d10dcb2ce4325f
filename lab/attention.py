"""Draw a trained run's attention on a text: each layer's heads and their mean."""

import hashlib
import re
from pathlib import Path

from lab.errors import InputError, exit_on_error
from lab.inference.cli import RunArgumentParser
from lab.study.trained_runs import open_run


def main() -> None:
    parser = RunArgumentParser("attention", __doc__)
    parser.add_argument("text", help="the text, in quotes")
    parser.add_argument("--layer", type=int, metavar="N", help="only this layer, counted from 0")
    parser.add_argument(
        "--output", type=Path, metavar="DIRECTORY", help="by default, under RUN/attention"
    )
    arguments = parser.parse_command_line()
    with exit_on_error():
        run = open_run(arguments.run, arguments.plugin)
        maps = run.attention(arguments.text, arguments.layer)
        default_directory = run.folder / "attention" / _format_directory_name(arguments.text)
        output_directory = arguments.output or default_directory
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot write to {output_directory}: {error.strerror}. "
                "Set --output to a writable directory."
            ) from None
        for attention in maps.values():
            for name, figure in attention.figures():
                path = output_directory / f"{name}.png"
                figure.savefig(path, pil_kwargs={"compress_level": 1})  # faster than the default
                figure.clear()  # breaks reference cycles, so that memory is freed immediately
                print(path)


def _format_directory_name(text: str) -> str:
    words = re.findall(r"\w+", text[:32])
    return "-".join([*words, hashlib.sha256(text.encode()).hexdigest()[:6]])


if __name__ == "__main__":
    main()
