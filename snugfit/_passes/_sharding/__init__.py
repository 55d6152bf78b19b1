"""Sharding: a graph becomes the program of one device, which the other passes then plan."""
