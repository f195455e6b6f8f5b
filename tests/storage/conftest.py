import pytest


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("shardprep.storage.patience.FIRST_PAUSE", 1e-5)
