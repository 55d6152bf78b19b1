"""A training run. `_fit.py` reads from top to bottom, and calls the rest."""
