"""A recipe's scan and encoder, run with no worker and no shard."""

import tempfile
from collections import Counter
from types import SimpleNamespace

from shardprep.interface import Record, Rejection, Survey
from shardprep.write.shard import encode_input


def encoded(recipe, source, **told):
    """Each record's ids and content, the reasons for the rejections, and what the scan said."""
    with tempfile.TemporaryDirectory() as scratch:
        survey = Survey(scratch=scratch, **told)
        inputs = list(recipe.scan(str(source), survey))
        encoder = recipe.encoder(str(source), survey)
        results = [result for item in inputs for result in encode_input(encoder, item)]
    found = SimpleNamespace(ids=[], contents=[], reasons=[], lines=[], inputs=inputs, survey=survey)
    counts = Counter()
    for result in results:
        if isinstance(result, Record):
            found.ids += list(result.ids)
            arrays = {name: array.tolist() for name, array in result.arrays.items()}
            found.contents.append((arrays, result.fields))
        elif isinstance(result, Rejection):
            found.reasons.append(result.reason)
            found.lines.append(result.line)
        else:
            counts.update(result.counts)
    found.remarks = "\n".join(recipe.remarks(counts))
    return found
