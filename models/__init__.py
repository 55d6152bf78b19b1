"""The model families, and the layers that they share. They use only the public API of `train`."""
