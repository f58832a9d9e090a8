"""The packages that a borrowed machine may lack: fetching them, and unpacking those that it does lack."""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from gpu_checks import CannotCheck

ON_THE_MACHINE = {"torch", "triton", "numpy", "numba", "llvmlite", "pyarrow", "typer", "rich", "pytest"}
# Large, and used by no check: m4a, charts, diarisation, and TensorBoard's server as opposed to its writer.
UNUSED = {"av", "matplotlib", "grpcio", "pillow", "tensorboard-data-server", "werkzeug", "markdown", "setuptools"}
UNUSED |= {"scipy", "silero-vad"}
FOR_TESTS = ["hypothesis", "pytest-xdist"]
# pip matches these exactly, so each that a package might use is named.
PLATFORMS = [f"manylinux{tag}_x86_64" for tag in ("_2_28", "_2_27", "_2_24", "_2_17", "2014", "1")]


def requirements(root: Path) -> list[Requirement]:
    declared = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    return _wanted([*declared, *FOR_TESTS])


def download(needed: Iterable[Requirement], folder: Path, python_version: str) -> None:
    options = ["--quiet", "--only-binary=:all:", "--implementation=cp", f"--python-version={python_version}"]
    options += [f"--platform={platform}" for platform in PLATFORMS]
    folder.mkdir()
    with tempfile.TemporaryDirectory() as fetched:
        pip = [sys.executable, "-m", "pip", "download", *options, "--dest", fetched, *map(str, needed)]
        if subprocess.run(pip).returncode:
            raise CannotCheck("pip could not fetch the wheels.")
        for name, wheel in _by_name(Path(fetched)).items():
            if name not in ON_THE_MACHINE | UNUSED:
                shutil.copy(wheel, folder)


def unpack_missing(needed: Iterable[Requirement], folder: Path, site: Path) -> list[str]:
    """Unpack into `site` what is absent or of an unsuitable version, with what that needs in turn, and name it."""
    wheels, pending, unpacked = _by_name(folder), list(needed), []
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name in unpacked or _is_installed(requirement):
            continue
        if name not in wheels:
            raise CannotCheck(f"{requirement} is neither installed nor in {folder}. Install it, or pack again.")
        with zipfile.ZipFile(wheels[name]) as wheel:
            wheel.extractall(site)
        unpacked.append(name)
        (distribution,) = importlib.metadata.distributions(path=[str(wheels[name])])
        pending += _wanted(distribution.requires or ())
    return sorted(unpacked)


def _wanted(lines: Iterable[str]) -> list[Requirement]:
    return [
        requirement
        for requirement in map(Requirement, lines)
        if canonicalize_name(requirement.name) not in ON_THE_MACHINE | UNUSED
        and (requirement.marker is None or requirement.marker.evaluate({"extra": ""}))
    ]


def _by_name(folder: Path) -> dict[str, Path]:
    return {parse_wheel_filename(wheel.name)[0]: wheel for wheel in folder.glob("*.whl")}


def _is_installed(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False
