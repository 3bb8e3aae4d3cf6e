"""The command: arguments in, text out."""

from curemix.cli.app import main as main
