"""Where a run executes: its devices, its processes, and the arrays that it sends to them."""
