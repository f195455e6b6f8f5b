import sys

import pytest


@pytest.fixture(
    params=[(), ("simplejpeg",), ("cykooz_resizer",), ("simplejpeg", "cykooz_resizer")],
    ids=["all-wheels", "no-simplejpeg", "no-cykooz", "only-pillow"],
)
def any_wheels(request, monkeypatch):
    """Runs a test as on each kind of machine, with and without the fast libraries."""
    for module in request.param:
        monkeypatch.setitem(sys.modules, module, None)
