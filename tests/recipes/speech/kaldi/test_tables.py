import gzip
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest

from shardprep import Speech
from shardprep.errors import OptionError, SourceError
from shardprep.interface import Survey


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("text_int", "1  -2\t9007199254740993", [1, -2, 9007199254740993]),
        ("text_int", "", []),
        ("csv_int", "1, 2,", [1, 2]),
        ("csv_int", "", []),
        ("text_float", "1. 2e-1", [1, 0.2]),
        ("csv_float", "1,0.1", [1, 0.1]),
    ],
)
def test_numbers_keep_their_full_precision(read, write, kind, text, expected):
    value = read(f"{write('t', f'a {text}')},x,{kind}").values["a"]["x"]
    assert value.tolist() == expected
    assert value.dtype == (np.int64 if kind.endswith("int") else np.float64)


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        ("text_int", "1 2.5", "text_float"),
        ("text_int", "1,2", "csv_int"),
        ("text_float", "1,5 2,5", "decimals take a point"),
        ("csv_int", "1 2", "text_int"),
        ("csv_int", "1,,2", "'' is not a whole number"),
        ("text_int", "1_0", "'1_0'"),
        ("text_int", "9" * 20, "int64"),
        ("rand_float", "3,-1", "not a shape"),
        ("rand_float", "99999,99999", "--max-array-values"),
    ],
)
def test_a_bad_value_costs_only_its_own_line(read, write, kind, text, reason):
    corpus = read(write("t", f"a 1\nb {text}\n") + f",x,{kind}")
    assert list(corpus.values) == ["a"]
    assert corpus.rejected["b"].startswith("x: t line 2: ")
    assert reason in corpus.rejected["b"]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfa  x  y \r\n\r\n \tb\r\n",
        "a\tx  y\nb".encode("utf-16"),
        gzip.compress(b"a x  y\nb\n", mtime=0),
    ],
)
def test_text_reads_the_same_however_it_was_saved(read, write, content):
    assert read(write("t", content) + ",x,text").values == {"a": {"x": "x  y"}, "b": {"x": ""}}


def test_undecodable_lines_are_rejected_until_the_encoding_is_named(read, write):
    sources = write("ids", "a 1\n") + ",n,text_int", write("t", b"a caf\xe9\n") + ",x,text"
    assert "t line 1" in read(*sources).rejected["a"]
    assert "--encoding" in read(sources[1]).rejected["a"]
    assert read(*sources, encoding="cp1252").values["a"]["x"] == "café"


def test_the_first_source_sets_the_ids_and_their_order(read, write):
    write("one", "c 3\na 1\nb 2\n")
    write("two", "a A\nc C\nz Z\ny Y\n")
    corpus = read("one,n,text_int", "two,t,text")
    assert [item.source for item in corpus.inputs][:2] == ["one line 1 (c)", "one line 2 (a)"]
    assert [(key, value["t"]) for key, value in corpus.values.items()] == [("c", "C"), ("a", "A")]
    assert corpus.inputs[2].problem == "t: the id 'b' is not in two"
    assert corpus.survey.facts["sources"] == [["n", "text_int"], ["t", "text"]]
    [warning] = corpus.survey.warnings
    assert "two has 2 ids" in warning
    assert "'z'" in warning


@pytest.mark.parametrize(
    ("sources", "error", "message"),
    [
        (["t,x,text", "t,x,text"], OptionError, "already"),
        (["t,x_lengths,text"], OptionError, "another name"),
        (["t,__id__,text"], OptionError, "another name"),
        (["t,x,text_it"], OptionError, "Did you mean text_int"),
        (["t,x,text_int_typo"], OptionError, "not a type"),
        (["t,x,rand_int_5_5"], OptionError, "L below H"),
        (["t,x,text", "twice,y,text"], SourceError, "twice line 3.*'a'.*line 1"),
        (["t,x,text", "empty,y,text"], SourceError, "empty lists no utterances"),
        (["empty,y,rttm"], SourceError, "empty lists no utterances"),
        (["absent,x,kaldi_ark"], SourceError, "absent"),
        (["absent,x,hdf5"], SourceError, "absent.*does not exist"),
        (["t,x,hdf5"], SourceError, "t: it is not an HDF5 file"),
        (["t"], SourceError, "--data t,speech,sound"),
        (["absent"], SourceError, "does not exist"),
    ],
)
def test_unusable_sources_are_refused_before_any_work(scan, write, sources, error, message):
    write("t", "a 1\n")
    write("twice", "a 1\nb 2\na 3\n")
    write("empty", "\n")
    with pytest.raises(error, match=message):
        scan(*sources)


def test_random_values_depend_on_seed_name_and_id_alone(read, write):
    write("t", "a 30,4\nb 30,4\n")
    values = read("t,x,rand_float", "t,y,rand_float", "t,n,rand_int_3_5").values
    x = values["b"]["x"]
    assert (x.shape, x.dtype) == ((30, 4), np.float32)
    assert set(values["a"]["n"].ravel()) == {3, 4}
    assert np.array_equal(read(write("u", "b 30,4") + ",x,rand_float").values["b"]["x"], x)
    reseeded = read("t,x,rand_float", seed=1).values["b"]["x"]
    assert not any(np.array_equal(x, y) for y in (values["a"]["x"], values["b"]["y"], reseeded))


def test_arrays_come_from_npy_arks_and_both_levels_of_hdf5(read, write):
    matrix = np.arange(6, dtype=np.float32).reshape(3, 2)
    write("c/f.ark", b"a \0BFM \4\3\0\0\0\4\2\0\0\0" + matrix.tobytes())
    write("c/f.scp", "a f.ark:2[1:2]\n")
    write("c/n.scp", "a m.npy\n")
    np.save("c/m.npy", matrix)
    with h5py.File("c/f.h5", "w") as file:
        file["a"], file["group/b"] = matrix, 2 * matrix
    sources = ["c/f.ark,w,kaldi_ark", "c/f.scp,x,kaldi_ark", "c/n.scp,y,npy", "c/f.h5,z,hdf5"]
    corpus = read(*sources)
    rows = matrix.tolist()
    assert [value.tolist() for value in corpus.values["a"].values()] == [rows, rows[1:], rows, rows]
    assert [stamp.path for stamp in corpus.inputs[0].files] == ["f.ark", "f.ark", "m.npy", "f.h5"]
    assert np.array_equal(read("c/f.h5,z,hdf5").values["group/b"]["z"], 2 * matrix)
    shutil.copytree("c", "moved")
    assert read(*(s.replace("c/", "moved/") for s in sources)).inputs == corpus.inputs


def test_a_pickled_array_is_rejected_with_its_field_and_file(read, write):
    np.save("m.npy", np.array([{}], dtype=object))
    assert read(write("t", "a m.npy") + ",x,npy").rejected["a"].startswith("x: m.npy: ")


def test_memory_does_not_grow_with_the_tables(write):
    def peak(rows):
        write("t", "".join(f"utterance{row} {'word ' * 400}\n" for row in range(rows)))
        recipe = Speech(data=(("t", "x", "text"), ("t", "y", "text")))
        tracemalloc.start()
        try:
            assert sum(1 for _ in recipe.scan("", Survey())) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(4500) < 1.3 * peak(1500)
