"""One function for each command. Each returns a value and prints nothing."""
