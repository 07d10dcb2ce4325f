"""Continue a prompt, translate a source or fill in [MASK] with a trained run."""

import sys

from lab.config.settings import validate_config
from lab.errors import exit_on_error
from lab.formatting import make_printable
from lab.inference.cli import RunArgumentParser
from lab.inference.sampling import SamplingOptions
from lab.study.trained_runs import open_run


def main() -> None:
    parser = RunArgumentParser("generate", __doc__)
    parser.add_argument("prompt", help="the text, in quotes")
    parser.add_argument("--tokens", metavar="N", help="maximum new tokens; 200 by default")
    parser.add_argument("--temperature", metavar="T", help="sample; 0, the default, is greedy")
    parser.add_argument("--top-k", metavar="K", help="sample among the K likeliest tokens")
    parser.add_argument("--top-p", metavar="P", help="sample among the likeliest that sum to P")
    parser.add_argument("--seed", metavar="N", help="sampling seed; 0 by default")
    arguments = parser.parse_command_line()
    with exit_on_error():
        options = {name: getattr(arguments, name) for name in SamplingOptions.model_fields}
        validate_config(SamplingOptions, options)
        text = open_run(arguments.run, arguments.plugin).generate(arguments.prompt, **options)
        # A model can generate any byte, including terminal control sequences.
        lines = map(make_printable, text.expandtabs().split("\n"))
        print("\n".join(lines) if sys.stdout.isatty() else text)


if __name__ == "__main__":
    main()
