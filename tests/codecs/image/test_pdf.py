import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardprep.codecs.image.libraries import pdf_library_versions
from shardprep.codecs.image.probe import count_pages
from shardprep.codecs.image.reader import ImageReader
from shardprep.errors import BadInputError, OptionError
from tests.codecs.image.documents import pdf, stream
from tests.codecs.image.drawings import by_pillow, encoded, noise
from tests.sources.listing import is_page_file

pdfium = pytest.importorskip("pypdfium2")

RED, BLUE, WHITE = [255, 0, 0], [0, 0, 255], [255, 255, 255]
LOCK = b"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<%s>/U<%s>>>" % ((b"ab" * 32,) * 2)


def counted(tmp_path, data):
    (tmp_path / "file.png").write_bytes(data)
    return count_pages(str(tmp_path / "file.png"))


def test_pages_are_counted_by_content_whatever_the_name(tmp_path):
    assert counted(tmp_path, pdf(b"", b"", b"")) == 3
    assert counted(tmp_path, b"junk\n" * 50 + pdf(b"", b"") + b"\0" * 2000) == 2
    assert counted(tmp_path, encoded(noise(8, 8), comment=b"%PDF-1.4")) == 1
    assert counted(tmp_path, b"") == 1
    with pytest.raises(FileNotFoundError):
        count_pages(str(tmp_path / "absent.pdf"))


def test_a_scan_finds_pdfs_and_images_by_extension_or_else_content(tmp_path):
    files = {"a.PDF": b"", "b": pdf(b""), "c.tif": b"", "d.txt": pdf(b""), "e": b"words"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert [name for name in files if is_page_file(str(tmp_path / name))] == ["a.PDF", "b", "c.tif"]


def test_a_page_is_drawn_on_white_at_the_dpi_rotated_and_cropped(either_kernels):
    data = pdf(b"", b"/Rotate 90", b"/CropBox[0 0 36 18]", b"/MediaBox[0 0 612 792]")
    reader = ImageReader()
    plain, turned, cropped = (np.full((*s, 3), 255) for s in [(100, 200), (200, 100), (25, 50)])
    plain[50:, :50] = turned[:50, :50] = cropped[:] = RED
    for page, expected in enumerate([plain, turned, cropped]):
        assert np.array_equal(reader.open_page(data, page, 100).pixels(), expected)
    letter = reader.open_page(data, 3, 150)
    assert (letter.width, letter.height) == (1275, 1650)


def test_annotations_and_filled_fields_are_drawn_but_scripts_do_not_run():
    note = b"<</Type/Annot/Subtype/Square/Rect[40 40 70 70]/IC[0 0 1]/C[0 0 1]/F 4>>"
    field = (
        b"<</Type/Annot/Subtype/Widget/FT/Tx/T(a)/V(HHH)/Rect[72 0 144 36]/F 4"
        b"/DA(1 0 0 rg /Helv 24 Tf)/AA<</F<</S/JavaScript/JS 6 0 R>>>>>>"
    )
    data = pdf(
        b"/Annots[4 0 R 5 0 R]",
        catalog=b"/AcroForm<</Fields[5 0 R]/NeedAppearances true>>",
        others=[note, field, stream(b"event.value='';")],
    )
    pixels = ImageReader().open_page(data, 0, 72).pixels()
    assert pixels[17, 55].tolist() == BLUE
    assert (pixels[36:, 72:] @ [1, 0, -1] > 128).sum() > 50
    assert pixels[54, 140].tolist() == WHITE


def test_a_file_is_parsed_once_for_all_its_pages(monkeypatch):
    data, parsed, parse = pdf(b"", b"", b""), [], pdfium.PdfDocument
    monkeypatch.setattr(pdfium, "PdfDocument", lambda data: parsed.append(data) or parse(data))
    reader = ImageReader()
    for page in range(3):
        reader.open_page(data, page, 10).pixels()
    assert parsed == [data]


def test_a_page_outlives_other_files_and_pictures_of_its_reader():
    reader, photo = ImageReader(), encoded(noise(144, 72))
    page = reader.open_page(pdf(b""), 0, 72)
    before = page.resized(50, 30)
    picture = reader.open_page(photo, 0, 72)
    picture.resized(9, 9)
    reader.open_page(pdf(b"/Rotate 180"), 0, 72).pixels()
    assert np.array_equal(page.resized(50, 30), before)
    assert np.array_equal(picture.pixels(), by_pillow(photo))


def test_readers_in_threads_draw_the_same_pages():
    def draw(_):
        return ImageReader().open_page(pdf(b"/Rotate 90"), 0, 72).pixels().tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(draw, range(40))) == {draw(0)}


def test_a_bad_page_leaves_the_others_readable(capfd):
    data, reader = pdf(None, b"/MediaBox[0 0 14400 14400]", b""), ImageReader()
    for page, reason in [(0, "damaged"), (1, "--max-pixels"), (3, "has 3"), (-1, "has 3")]:
        with pytest.raises(BadInputError, match=reason):
            reader.open_page(data, page, 200)
    assert reader.open_page(data, 2, 72).pixels()[-1, 0].tolist() == RED
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (pdf(b"", trailer=LOCK), "encrypted"),
        (pdf(), "truncated or damaged"),
        (pdf(b"")[:-8], "truncated or damaged"),
        (pdf(b"") + b"3 0 obj\n<</Len", "truncated or damaged"),
        (b"%PDF-1.4\nnothing\n%%EOF", "truncated or damaged"),
    ],
    ids=["encrypted", "no-pages", "cut", "cut-update", "hollow"],
)
def test_an_unusable_file_is_refused_with_a_reason(tmp_path, data, reason):
    with pytest.raises(BadInputError, match=reason):
        counted(tmp_path, data)
    with pytest.raises(BadInputError, match=reason):
        ImageReader().open_page(data, 0, 72)


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    assert set(pdf_library_versions()) == {"pypdfium2", "pdfium"}
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert pdf_library_versions() == {}
    with pytest.raises(OptionError, match=r"pip install pypdfium2"):
        counted(tmp_path, pdf(b""))
    with pytest.raises(OptionError, match=r"pip install pypdfium2"):
        ImageReader().open_page(pdf(b""), 0, 72)


def test_exiting_with_a_file_open_prints_nothing():
    script = (
        "import sys, weakref; weakref.finalize(sys, int)\n"
        "from shardprep.codecs.image.reader import ImageReader\n"
        "assert 'pypdfium2' not in sys.modules\n"
        "page = ImageReader().open_page(sys.stdin.buffer.read(), 0, 72); page.pixels()"
    )
    data = pdf(b"", catalog=b"/AcroForm<</Fields[]/XFA 3 0 R>>")
    done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_real_pages_do_not_depend_on_what_was_drawn_before(external):
    reader = ImageReader()
    for name, page in [("nics-background-checks-2015-11.pdf", 0), ("cardinal.pdf", 1)]:
        data = (external / "data/documents/pdf" / name).read_bytes()
        reader.open_page(data, 0, 30).pixels()
        document = pdfium.PdfDocument(data)
        expected = np.asarray(document[page].render(prefer_bgrx=True).to_pil().convert("RGB"))
        document.close()
        assert np.array_equal(reader.open_page(data, page, 72).pixels(), expected)
