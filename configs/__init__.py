"""One file per experiment. Each defines `config`, and `--config=NAME` finds it."""

# A user's `configs` folder with no `__init__.py` would otherwise be hidden by this package.
__path__ = __import__("pkgutil").extend_path(__path__, __name__)
