"""The entry point: runs a command, and turns a problem into one line and an exit status."""

import os
import sys
from collections.abc import Sequence

from dlm.cli.options import parser
from dlm.support.errors import InputError, Problem


def main(argv: Sequence[str] | None = None) -> int:
    try:
        options = parser().parse_args(argv)
        from dlm.cli import commands, compare

        getattr(compare if options.command in ("compare", "predict") else commands, options.command)(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Problem as problem:
        print("dlm:", *str(problem).split(), file=sys.stderr)
        return 2 if isinstance(problem, InputError) else 1
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"dlm: {where}{error.strerror or error}; fix that, or choose another place", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:  # it may carry the way to resume
        print(f"dlm: interrupted; {str(interrupt) or 'the same command'} resumes", file=sys.stderr)
        return 130
    return 0
