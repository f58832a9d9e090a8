"""Signs of life. Long work calls `beat` as it goes, so that supervision can tell slow from stalled."""

_beats = 0
_activity = "starting"


def beat(activity: str | None = None) -> None:
    """Record progress, and optionally what this process is doing now. Cheap, and callable from any thread."""
    global _beats, _activity
    _beats += 1  # A lost update between threads is harmless: only change is looked at.
    if activity is not None:
        _activity = activity


def read() -> tuple[int, str]:
    """The number of beats so far and the latest activity."""
    return _beats, _activity
