"""From a description to proved source files, for any target. Start at `build.py`."""
