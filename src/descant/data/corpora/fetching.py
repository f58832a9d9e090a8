"""Downloading one large file over HTTP, going on from where an earlier attempt ended."""

import logging
import sys
import time
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from descant import __version__
from descant.errors import DescantError
from descant.files import explain_write_errors
from descant.messages import guarded

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60
ATTEMPTS = 3
"""In a row that bring no new bytes."""
PAUSE_SECONDS = 2.0
_ELSEWHERE = "To use a mirror or an archive that you have, give it with --from."


def fetch(url: str, target: Path, most_bytes: int) -> None:
    """What `target` holds is taken for the start of the file. It stays there if the download fails."""
    failures, furthest = 0, _size(target)
    while True:
        try:
            _fetch_rest(url, target, most_bytes)
            return
        except HTTPError as error:
            cause = f"the server answered {error.code} {error.reason}"
            error.close()
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                target.unlink(missing_ok=True)
            elif error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise DescantError(f"Cannot download {url}: {cause}.", f"Check the address. {_ELSEWHERE}") from None
        except (OSError, HTTPException, ValueError) as error:
            cause = str(error.reason if isinstance(error, URLError) else error) or type(error).__name__
        failures, furthest = (0 if _size(target) > furthest else failures + 1), max(furthest, _size(target))
        if failures >= ATTEMPTS:
            raise DescantError(
                f"Cannot download {url}: {cause}.",
                f"Check the network and repeat the command, which keeps what has arrived. {_ELSEWHERE}",
            )
        logger.info("The download failed: %s. Trying again.", cause)
        time.sleep(PAUSE_SECONDS * failures)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _fetch_rest(url: str, target: Path, most_bytes: int) -> None:
    start = _size(target)
    headers = {"User-Agent": f"descant/{__version__}"} | ({"Range": f"bytes={start}-"} if start else {})
    with urlopen(Request(url, headers=headers), timeout=TIMEOUT_SECONDS) as response:
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            start = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            target.unlink(missing_ok=True)
            raise ValueError("the server sent another part of the file than was asked for")
        if start:
            logger.info("Resuming after %s bytes.", f"{start:,}")
        total = None if response.length is None else start + response.length
        if not _receive(response, target, start, total, most_bytes):
            target.unlink()
            raise DescantError(f"{url} is far larger than the published archive.", "Check the address.")
    if total is not None and _size(target) < total:
        raise ValueError(f"the connection ended after {_size(target):,} of {total:,} bytes")


def _receive(response: HTTPResponse, target: Path, start: int, total: int | None, most_bytes: int) -> bool:
    """False if there are more than `most_bytes`."""
    console = Console(file=guarded(sys.stderr))
    columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    with explain_write_errors(target):
        file = target.open("ab" if start else "wb")
    with file, Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as bar:
        task = bar.add_task("", total=total, completed=start)
        while max(file.tell(), total or 0) <= most_bytes:
            if not (block := response.read1(2**20)):
                return True
            with explain_write_errors(target):
                file.write(block)
                file.flush()
            bar.advance(task, len(block))
    return False
