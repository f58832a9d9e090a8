"""The errors that a user can act on."""


class DescantError(Exception):
    """A mistake in the input or the set-up. The command line shows it without a traceback.

    `problem` gives the cause and the place (file, line, utterance, rank); `remedy` says what to do about it.
    """

    exit_status = 2

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}\nRemedy: {self.remedy}" if self.remedy else self.problem


class RunFailure(DescantError):
    """A run that was set up correctly and then failed: a rank died or stalled, or training diverged."""

    exit_status = 1
