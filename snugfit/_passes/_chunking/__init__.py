"""Chunking: large values are computed a slice at a time, in loops, and never exist whole."""
