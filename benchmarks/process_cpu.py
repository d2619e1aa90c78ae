"""Measures the CPU time of a whole `ridgeline analyze`, beside that of a bare C++ process."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BARE_SOURCE = '#include <iostream>\nint main() { std::cout << "hello\\n"; }\n'


def cpu_ms(command: list[str]) -> float:
    """User and system time of one run, from exec to exit."""
    silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    child = os.posix_spawn(command[0], command, os.environ, file_actions=silence)
    _, status, usage = os.wait4(child, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return 1000 * (usage.ru_utime + usage.ru_stime)


def peak_mib(command: list[str]) -> float:
    """Through GNU time, since the peak of a child of this process would start from our own."""
    done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    return int(done.stderr.split()[-1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default=str(ROOT / "build/bin/ridgeline"))
    parser.add_argument("--model", default=str(ROOT / "examples/llama-3.1-70b.json"))
    parser.add_argument("--runs", type=int, default=500)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        bare = f"{folder}/bare"
        compiler = [os.environ.get("CXX", "c++"), "-O2", "-x", "c++", "-", "-o", bare]
        subprocess.run(compiler, input=BARE_SOURCE, text=True, check=True)
        analyze = [options.program, "analyze", options.model, "--device", "h100-sxm"]
        # The two take turns, so that a change in the machine's load reaches both.
        runs = [(cpu_ms([bare]), cpu_ms(analyze)) for _ in range(options.runs)]
    print(f"bare C++ process   {statistics.median(run[0] for run in runs):.2f} ms")
    print(f"ridgeline analyze  {statistics.median(run[1] for run in runs):.2f} ms")


if __name__ == "__main__":
    main()
