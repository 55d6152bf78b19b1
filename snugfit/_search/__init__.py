"""Which levers to use: candidates ranked by estimate, of which few are compiled."""
