"""The contract between a model and the trainer: its config, its task, and how both are found."""
