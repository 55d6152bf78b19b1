"""Trained weights: reading, exporting, scoring them and predicting with them."""
