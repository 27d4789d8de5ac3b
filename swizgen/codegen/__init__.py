"""From a proved layout to source files."""
