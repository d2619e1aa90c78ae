"""Times whole `plan` processes on a set of problems, beside Z3 on the same ones.

FOLDER holds instances/*.json (cost tables) and truth.json, a list of objects with `instance`,
`energy_target_mj` and `max_transitions`.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from process_cpu import ROOT


def timed(command: list[str]) -> tuple[float, dict]:
    start = time.perf_counter()
    done = subprocess.run([*command, "--format", "json"], capture_output=True, text=True)
    return 1000 * (time.perf_counter() - start), json.loads(done.stdout or "{}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bin", default=str(ROOT / "build/bin/ridgeline"))
    parser.add_argument("--z3-timeout", type=float, default=10, help="seconds; 0 leaves Z3 out")
    options = parser.parse_args()
    times, ratios, late = [], [], 0
    for query in json.loads((options.folder / "truth.json").read_text()):
        limit = query["max_transitions"]
        words = ["--costs", str(options.folder / "instances" / query["instance"])]
        words += ["--energy-target", str(query["energy_target_mj"])]
        words += ["--max-transitions", "1m" if limit is None else str(limit)]
        times.append(statistics.median(timed([options.bin, "plan", *words])[0] for _ in range(3)))
        line = f"{query['instance']:28}{limit!s:>6}{times[-1]:9.1f} ms"
        if options.z3_timeout:
            z3 = ["research", "axonn", "solve", "--solver=z3", f"--timeout={options.z3_timeout}"]
            theirs, plan = timed([options.bin, *z3, *words])
            finished = not plan.get("timed_out", True)
            late += not finished
            ratios += [theirs / times[-1]] * finished
            line += f"{theirs:10.0f} ms" if finished else "   timed out"
        print(line, flush=True)
    print(f"median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms")
    if ratios:
        print(f"Z3 finished {len(ratios)}, a median {statistics.median(ratios):.0f} times slower")
        print(f"(at most {max(ratios):.0f}), and timed out on {late}")


if __name__ == "__main__":
    main()
