"""Export a run as safetensors: for a matching transformers architecture, else for the lab."""

from pathlib import Path

from lab.errors import exit_on_error
from lab.inference.cli import RunArgumentParser
from lab.study.trained_runs import open_run


def main() -> None:
    parser = RunArgumentParser("export", __doc__)
    parser.add_argument("directory", type=Path, help="a new or empty directory")
    arguments = parser.parse_command_line()
    with exit_on_error():
        print(open_run(arguments.run, arguments.plugin).export(arguments.directory))


if __name__ == "__main__":
    main()
