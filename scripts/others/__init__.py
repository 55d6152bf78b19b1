"""Models that others wrote, one file a package. Each builder gives a `Problem`."""
