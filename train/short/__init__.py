"""The short way in: a Config and its Task, made from a model, a loss, an optimiser and data."""
