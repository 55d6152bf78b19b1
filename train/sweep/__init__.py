"""Many runs of one config: which to try, where they run, and how they compare. Private."""
