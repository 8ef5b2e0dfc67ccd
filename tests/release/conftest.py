import pytest


@pytest.fixture
def no_mlflow(monkeypatch):
    """Its mirror takes seconds, comes after every commit, and has tests of its own."""
    for module in ("lifecycle", "transfer"):
        monkeypatch.setattr(f"ropewalk.release.{module}.mirror", lambda *_, **__: None)
