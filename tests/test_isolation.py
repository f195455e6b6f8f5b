from functools import partial

import pytest

from shardprep.errors import JobError
from shardprep.isolation import Isolated


@pytest.mark.processes
def test_a_decoder_that_cannot_be_made_gives_its_reason_to_every_call():
    with Isolated(partial(int, "no number"), 60) as call:
        for _ in range(2):
            with pytest.raises(JobError, match=r"ValueError.*no number"):
                call("a.jpg")
