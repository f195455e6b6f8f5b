import pytest


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("shardprep.storage.retry.FIRST_PAUSE", 1e-5)
