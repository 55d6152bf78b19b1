"""A run's folder: checkpoints, logs, and the record of what the run was started with."""
