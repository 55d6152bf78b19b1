import pytest

from snugfit import _compiler


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, for a test that counts what is compiled."""
    monkeypatch.setenv("SNUGFIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(cache, monkeypatch):
    """Grows by one whenever the library has XLA compile a program."""
    seen, compile_lowered = [], _compiler.compile_lowered

    def counted(lowered, *args):
        seen.append(lowered)
        return compile_lowered(lowered, *args)

    monkeypatch.setattr(_compiler, "compile_lowered", counted)
    return seen
