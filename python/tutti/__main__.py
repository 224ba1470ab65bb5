"""The `tutti` command, which hands over to the Go program in this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    """Replace this process with the program, so that signals and the exit status are its own."""
    homes = [os.environ.get("TUTTI_HOME"), Path(__file__).parent]
    programs = [Path(home, "bin", "tutti") for home in homes if home]
    program = next(filter(Path.exists, programs), programs[0])
    # Python ignores these signals, and the ranks would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        # The variable makes `tutti run script.py` use this interpreter, whatever PATH holds.
        os.execve(program, ["tutti", *sys.argv[1:]], {**os.environ, "_TUTTI_PYTHON": sys.executable})
    except OSError as error:
        remedy = "install Tutti's wheel, or set TUTTI_HOME to a folder that `tutti build` wrote"
        sys.exit(f"tutti: cannot run {program}: {error.strerror}; {remedy}")


if __name__ == "__main__":
    main()
