"""Install descant outside the checkout, from a wheel and from a git URL, and run the demo from each.

Both hold the last commit. They use this environment's dependencies, and pip fetches only the build backend.
The demo is stopped after its first training step, unless --full is given.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT_SECONDS = 1800


def output_of(*command: str | Path, cwd: Path = ROOT, env: dict[str, str] | None = None) -> str:
    return subprocess.run(command, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout


def pip(*arguments: str | Path) -> None:
    output_of(sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps")


def check(requirement: str, commit: str, folder: Path, full: bool) -> None:
    pip("install", "--no-compile", "--target", site := folder / "site", requirement)
    sources = output_of("git", "ls-tree", "-r", "--name-only", f"{commit}:src").splitlines()
    if missing := [name for name in sources if not (site / name).is_file()]:
        sys.exit(f"{requirement} lacks {', '.join(missing)}.")
    env = os.environ | {"PYTHONPATH": str(site), "DESCANT_CACHE": str(folder / "cache")}
    imported = output_of(sys.executable, "-c", "import descant; print(descant.__file__)", cwd=folder, env=env)
    if not Path(imported.strip()).is_relative_to(site):
        sys.exit(f"Python imports {imported.strip()}, and not the installed copy.")
    presets = output_of(site / "bin/descant", "info", cwd=folder, env=env).splitlines()
    run_demo(site / "bin/descant", folder, env, full)
    output_of(site / "bin/descant", "report", "demo/run", cwd=folder, env=env)
    print(
        f"{requirement}: {len(sources)} files and {len(presets)} presets; the demo trains, and its report is written."
    )


def run_demo(program: Path, folder: Path, env: dict[str, str], full: bool) -> None:
    metrics, deadline = folder / "demo/run/metrics.jsonl", time.monotonic() + LIMIT_SECONDS
    with subprocess.Popen([program, "demo", "--out", "demo"], cwd=folder, env=env) as demo:
        while demo.poll() is None and time.monotonic() < deadline:
            if not full and metrics.exists() and '"loss"' in metrics.read_text():
                break
            time.sleep(0.2)
        demo.send_signal(signal.SIGTERM)  # It saves a checkpoint and pauses.
    wanted = "model/weights.safetensors" if full else "checkpoints/step-*/weights.safetensors"
    if (full and demo.returncode) or not any((folder / "demo/run").glob(wanted)):
        sys.exit(f"The demo ended with status {demo.returncode}; it should have written {wanted}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="Run each demo to its end.")
    full, commit = parser.parse_args().full, output_of("git", "rev-parse", "HEAD").strip()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        output_of("git", "clone", "--quiet", ROOT, folder / "clone")
        pip("wheel", "--wheel-dir", folder, folder / "clone")
        check(str(next(folder.glob("descant-*.whl"))), commit, folder / "wheel", full)
        check(f"git+{ROOT.as_uri()}@{commit}", commit, folder / "git", full)


if __name__ == "__main__":
    main()
