"""The levers. Each takes a graph and returns one with the same results."""
