"""This package reads cubins, decodes their SASS, and emulates one thread block on the CPU."""
