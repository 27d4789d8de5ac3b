"""From a description to proved source, in any dialect. Start at `build.py`."""
