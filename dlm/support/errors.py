"""What a command tells its user in one line: a note, or one of the two ways in which it ends early."""

import sys


class Problem(Exception):
    """Something the user can fix. The message names the cause and what to do."""

    def _render_traceback_(self) -> list[str]:  # a notebook shows this in place of a traceback
        return [f"{type(self).__name__}: {self}"]


class InputError(Problem, ValueError):
    """Bad input: exit status 2."""


class RunError(Problem):
    """Work that started and failed: exit status 1."""


def say(message: str) -> None:
    """A note for the user, kept off stdout, which is for results."""
    print(message, file=sys.stderr, flush=True)
