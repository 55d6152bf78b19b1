"""What XLA is told for each platform, and what it says of a compiled program."""
