import sys

import pytest


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    """Loading a user's file adds its folder to the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))
