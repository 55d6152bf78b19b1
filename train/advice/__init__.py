"""The `report` command: what a plan is made of, what it measures, and what else would fit."""
