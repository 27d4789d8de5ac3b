"""The command line: argument parsing and rendering, and nothing else."""

from swizgen.cli.commands import main

__all__ = ["main"]
