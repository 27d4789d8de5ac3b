"""This package counts a compiled kernel's bank conflicts by source line, and solves for layouts."""
