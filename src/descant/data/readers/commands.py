"""Shell commands in a manifest: read directly if they are understood, and otherwise run once, if that is allowed."""

import json
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from descant import pulse
from descant.data.audio import AudioError, whole_file
from descant.data.readers.entries import ManifestError, Place, excerpt
from descant.data.readers.manifest import Manifest
from descant.data.readers.pipes import Source, parse_command

_WORD = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s|;&<>()='"]+)""")
_MESSAGE_BYTES = 4096


def command_source(manifest: Manifest, command: str, place: Place) -> Source:
    try:
        return parse_command(command, place)
    except ManifestError:
        if not manifest.run_pipes:
            raise
    # The words that may be files say where the command expects to run, and when its output is out of date.
    paths = [word for word in map("".join, _WORD.findall(command)) if re.search(r"/|\w\.\w", word)]
    relative = [path for path in paths if not path.startswith("/")]
    folder = Path(manifest.find_root(relative) or manifest.given_root or Path.cwd())
    versions = [manifest.signature(folder / path) for path in paths if (folder / path).is_file()]
    key = json.dumps([command, str(folder), versions])
    return Source(manifest.store.make(key, ".wav", partial(_run, command, folder, place)))


def _run(command: str, folder: Path, place: Place, output: Path) -> None:
    shell = ["bash", "-o", "pipefail"] if shutil.which("bash") else ["sh"]
    with output.open("wb") as audio, tempfile.TemporaryFile() as messages:
        arguments = [*shell, "-c", command.replace("\0", "")]
        with subprocess.Popen(
            arguments, cwd=folder, stdin=subprocess.DEVNULL, stdout=audio, stderr=messages
        ) as process:
            written = 0
            while _is_running(process):
                if written < (written := output.stat().st_size):
                    pulse.beat()
        messages.seek(max(0, messages.seek(0, 2) - _MESSAGE_BYTES))
        last_line = messages.read().decode(errors="replace").strip().rpartition("\n")[2]
    remedy = f"Correct the command. It ran in {folder}; --audio-root chooses another folder."
    if process.returncode:
        cause = f"the command {excerpt(command)} ended with status {process.returncode}: {excerpt(last_line)}"
        raise ManifestError(place, cause, remedy)
    try:
        whole_file(output)
    except AudioError:
        raise ManifestError(place, f"the command {excerpt(command)} wrote no audio to its output", remedy) from None


def _is_running(process: subprocess.Popen) -> bool:
    try:
        process.wait(1)
    except subprocess.TimeoutExpired:
        return True
    return False
