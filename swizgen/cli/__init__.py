"""The command line: argument parsing and rendering, and nothing else."""
