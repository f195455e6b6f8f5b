import zlib

import numpy as np
import pytest

from shardprep.codecs.image.pdf import first_damaged_stream
from shardprep.codecs.image.reader import ImageReader
from shardprep.errors import BadInputError
from tests.codecs.image.documents import RED_SQUARE, pdf

CONTENT = RED_SQUARE + b"".join(b" %d w" % number for number in range(30_000))
PACKED = zlib.compress(CONTENT)


def page_of(stream, length=None):
    entries = b"/Filter/FlateDecode/Length %s" % (length or b"%d" % len(stream))
    data = pdf(b"", others=[b"<<%s>>\nstream\n%s\nendstream" % (entries, stream)])
    data = data.replace(b"/Contents 3 0 R", b"/Contents 4 0 R")
    return ImageReader().open_page(data, 0, 72).pixels()


def test_a_stream_with_all_its_content_is_drawn_however_it_ends():
    packer = zlib.compressobj()
    flushed = packer.compress(CONTENT) + packer.flush(zlib.Z_SYNC_FLUSH)
    plain = ImageReader().open_page(pdf(b""), 0, 72).pixels()
    for stream in (PACKED, PACKED[:-4], PACKED + b"\r\n", flushed):
        for length in (None, b"9 0 R"):
            assert np.array_equal(page_of(stream, length), plain)


@pytest.mark.parametrize("at", [2, 500, len(PACKED) // 2, len(PACKED) - 30])
def test_a_damaged_stream_is_never_drawn_as_blank_paper(at):
    for stream in (PACKED[:at] + bytes(8) + PACKED[at + 8 :], PACKED[:at]):
        with pytest.raises(BadInputError, match=r"stream at byte \d+ is damaged"):
            page_of(stream)


def test_real_files_have_no_damaged_stream(external):
    found = [first_damaged_stream(path.read_bytes()) for path in external.glob("data/**/*.pdf")]
    assert set(found) == {None}
