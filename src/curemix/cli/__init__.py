"""The command: arguments in, text out."""

import signal
import sys


def main() -> None:
    from curemix.cli.app import app

    # As an exception, so that a file being written is cleared away.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="curemix")
