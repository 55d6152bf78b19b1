"""The model families, and the layers that they share. They use only the public API of `train`."""

# A user's `models` folder with no `__init__.py` would otherwise be hidden by this package.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)
