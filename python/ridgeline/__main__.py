"""The `ridgeline` command, which is the C++ program that the package carries."""

import os
import signal
import sys

from ridgeline import _core


def main() -> None:
    program = os.path.join(os.path.dirname(_core.__file__), "bin", "ridgeline")
    # Python ignores this signal, and the program would inherit that: `ridgeline ... | head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.environ.setdefault("RIDGELINE_PYTHON", sys.executable)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
