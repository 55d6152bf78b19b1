"""Turns a task into pure functions and shapes: initialisation, the training step, evaluation."""
