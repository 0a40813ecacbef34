"""Kills ranks at random moments, and checks that every resumed run ends like an unbroken one.

Usage: kills.py PROGRAM [KILLS]
"""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = 2
FLAGS = ["--samples", "12800", "--rows", "20000", "--dtype", "fp16", "--checkpoint-every", "5"]


def start(program: str, folder: Path) -> subprocess.Popen[bytes]:
    launch = ["mpirun", "--oversubscribe", "-np", str(RANKS), program, "train", *FLAGS]
    return subprocess.Popen(
        [*launch, "--checkpoint", folder, "--resume"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def newest_manifest(folder: Path) -> bytes:
    """It has the checksums of every row, of the dense layers and of the metrics."""
    return (max(folder.glob("shardbag-????????")) / "manifest.json").read_bytes()


def kill_a_rank(job: subprocess.Popen[bytes], rng: random.Random) -> None:
    lists = Path(f"/proc/{job.pid}/task").glob("*/children")
    with contextlib.suppress(IndexError, OSError):  # No rank runs yet, or any more.
        os.kill(int(rng.choice(" ".join(f.read_text() for f in lists).split())), signal.SIGKILL)


def wait_for(folder: Path, job: subprocess.Popen[bytes]) -> float:
    while not folder.exists() and job.poll() is None:
        time.sleep(0.001)
    return time.monotonic()


def main(program: str, wanted: int) -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root) / "run"
        job = start(program, folder)
        began = wait_for(folder, job)
        assert job.wait() == 0
        seconds = time.monotonic() - began
        unbroken = newest_manifest(folder)

        kills = in_saves = 0
        while kills < wanted:
            shutil.rmtree(folder)
            job = start(program, folder)
            wait_for(folder, job)
            time.sleep(rng.uniform(0, seconds))
            kill_a_rank(job, rng)
            if job.wait(timeout=60) == 0:
                continue
            kills += 1
            in_saves += any(folder.glob("*.partial"))
            assert start(program, folder).wait(timeout=600) == 0, f"kill {kills}: no resume"
            assert newest_manifest(folder) == unbroken, f"kill {kills}: another result"
        print(f"{kills} kills, {in_saves} of them in a save: all ended like the unbroken run.")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 100)
