"""Fits all programs of a run under one limit, and into what the machine has free."""
