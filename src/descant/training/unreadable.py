"""Recordings that cannot be read are left out of a run, up to a limit."""

from collections.abc import Sequence

from descant.data.loader import Problem
from descant.errors import DescantError
from descant.messages import counted
from descant.training.logs.reporter import Reporter
from descant.training.run import Run


def skip_unreadable(run: Run, reporter: Reporter, problems: Sequence[Problem]) -> None:
    known = run.state.unreadable
    allowance = run.unreadable_allowance
    for name, reason in problems:
        if name not in known:
            known.append(name)
            reporter.unreadable(name, reason)
            if len(known) > allowance:
                raise DescantError(
                    f"{counted(len(known), 'recording is', 'recordings are')} unreadable, and the limit is "
                    f"{allowance} (train.max_unreadable, or half of the utterances). The latest is {name!r}: "
                    f"{reason}",
                    "`descant data check MANIFEST --json` lists them all. Restore them and repeat the command.",
                )
