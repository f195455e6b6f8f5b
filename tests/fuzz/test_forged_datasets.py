"""Datasets whose checksums hold, and whose content does not."""

import io
import json
import shutil
import sys

import numpy as np
import pytest
import zstandard

import shardprep
from scripts.fuzz import datasets
from scripts.fuzz.datasets import Forgery
from scripts.fuzz.target import make_target, mutations
from shardprep import DamagedDataError, DatasetError


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("forged")


@pytest.fixture
def forge(scratch, tmp_path):
    def forge(name, edit):
        folder = shutil.copytree(datasets.originals(scratch)[name], tmp_path / name)
        edit(forgery := Forgery(folder))
        return forgery.write(folder)

    return forge


def cell(name, place, value):
    def edit(forgery):
        forgery.index.columns[name] = forgery.index.columns[name].astype(np.uint64)
        forgery.index.columns[name][place] = value

    return edit


def column(name, values):
    return lambda forgery: forgery.index.columns.update({name: np.array(values, np.uint8)})


def entry(group, **values):
    return lambda forgery: (forgery.manifest[group] if group else forgery.manifest).update(values)


def payload(member, data):
    return lambda forgery: forgery.rewrite(member, 0, data)


def read(folder, **options):
    return list(shardprep.loader(folder, 3, with_ids=True, **options))


def test_sealing_an_unchanged_dataset_leaves_it_sound(scratch, forge):
    for name in datasets.originals(scratch):
        folder = forge(name, lambda forgery: None)
        assert shardprep.verify(folder) == []
        assert read(folder)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["dataset", "index"])
def test_a_forged_dataset_is_read_or_clearly_refused(scratch, name):
    target = make_target(name, scratch)
    for data in mutations(target.seeds, len(target.seeds)):
        target.run(data)


@pytest.mark.parametrize(
    ("name", "edit", "fault"),
    [
        ("naflex", cell("place.json", (2, 0), 2**40), "outside the tar"),
        ("naflex", cell("place.patches", (1, 0), 0), "overlap"),
        ("naflex", cell("place.patches", (0, 4), 2**33), "do not match its shapes"),
        ("naflex", cell("place.patches", (0, 2), 9), "impossible array"),
        ("naflex", cell("id_bounds", 1, 2**40), "out of order"),
        ("naflex", column("checksum.json", [1]), "wrong type or shape"),
        ("naflex", column("sample.grid", [[1, 1]]), "row a sample"),
        ("naflex", lambda forgery: forgery.index.columns["id_bytes"].fill(255), "not UTF-8"),
        ("naflex", lambda forgery: forgery.index.header.update(dtypes=["O"]), "not the index"),
        ("naflex", lambda forgery: forgery.index.header["members"].append("../x"), "members"),
        ("naflex", lambda forgery: forgery.index.header["totals"].update(bytes=9), "not agree"),
        ("naflex", lambda forgery: forgery.total("samples", 2**40), "counts are impossible"),
        ("naflex", lambda forgery: forgery.table.header.update(earlier=[1]), "earlier editions"),
        ("naflex", entry(None, records=0), "count of records"),
        ("naflex", entry("facts", deep=json.loads("[" * 200 + "]" * 200)), "too deeply"),
        ("zstd", cell("packed.patches", 0, 0), "no zstd frame"),
        ("triples", cell("first_sample", 0, 1), "blocks"),
        ("triples", column("skipped_rows", [9]), "out of order"),
    ],
)
def test_an_index_that_contradicts_itself_is_damage(forge, name, edit, fault):
    folder = forge(name, edit)
    for check in (read, shardprep.verify):
        with pytest.raises(DamagedDataError, match=fault):
            check(folder)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("naflex", cell("sample.grid", 0, 2**31)),
        ("naflex", cell("sample.grid", 0, 1)),
        ("naflex", entry("options", patch_size=4096, max_patches=64)),
        ("zstd", payload("patches", zstandard.compress(bytes(1 << 20)))),
        ("docs", cell("sample.tiles", 0, 2**40)),
        ("docs", cell("sample.length", 0, 2**40)),
        ("docs", entry("facts", pad_id="x")),
        ("patches", entry("options", patch_size=8192)),
        ("frames", payload("json", b"[1]")),
        ("speech", cell("sample.shape.speech", (0, 1), 2**40)),
        ("speech", cell("sample.stored.speech", (0, 0), ord("O"))),
        ("speech", payload("json", b"{},{}")),
        ("triples", entry("facts", nway=2**40)),
        ("triples", payload("lengths", b"\xff" * 99)),
        ("letters", cell("sample.shape.letters", (0, 1), 2**40)),
        ("letters", entry("facts", sample={"letters": ["O", 1]})),
    ],
)
@pytest.mark.usefixtures("either_kernels")
def test_values_that_do_not_fit_together_are_damage_before_memory_is_taken(forge, name, edit):
    with pytest.raises(DamagedDataError, match=f"{name}/.* is damaged"):
        read(forge(name, edit))


def test_a_member_larger_than_the_real_tar_is_refused_though_every_count_agrees(forge):
    def edit(forgery):
        cell("place.json", (2, [1, 4]), 2**32)(forgery)
        forgery.total("bytes", 2**33)

    with pytest.raises(DamagedDataError, match="too early for its largest member"):
        read(forge("naflex", edit))


def test_a_column_larger_than_its_file_takes_no_memory(forge):
    def edit(forgery):
        header = json.loads(forgery.index.parts()[0])
        header["columns"]["id_bytes"][1] = [2**50]
        forgery.index.text = json.dumps(header).encode()

    with pytest.raises(DamagedDataError, match="id_bytes"):
        read(forge("naflex", edit))


def test_turns_that_no_bytes_vouch_for_are_limited(forge):
    with pytest.raises(DatasetError, match="max_turn_values"):
        read(forge("speech", cell("sample.shape.turns", (0, 1), 2**40)))


def test_the_webdataset_stage_believes_no_header(scratch):
    dataset, array = shardprep.open(datasets.originals(scratch)["triples"]), io.BytesIO()
    described = {"descr": "<u2", "fortran_order": False, "shape": (2**40,)}
    np.lib.format.write_array_header_1_0(array, described)
    frame = b"\x28\xb5\x2f\xfd\xe0" + (2**40).to_bytes(8, "little") + b"\1\0\0"
    rows = b'{"rows": [[0, 1000000000000]]}'
    for member in ({"tokens.npy": array.getvalue()}, {"tokens.npy.zst": frame}, {"json": rows}):
        with pytest.raises(DamagedDataError, match="000000_000000"):
            list(dataset.decode([{"__key__": "000000_000000", **member}]))


def test_what_a_manifest_names_is_imported_only_for_inference(forge, tmp_path, monkeypatch):
    (tmp_path / "their_code.py").write_text("def run(name, data):\n    return data\n")
    monkeypatch.syspath_prepend(tmp_path)
    folder = forge("speech", entry("options", preprocess="their_code:run"))
    datasets.use(folder)
    assert read(folder)
    assert "their_code" not in sys.modules
    shardprep.open(folder).recipe.preprocess(text="a")
    assert sys.modules.pop("their_code")


def test_a_manifest_cannot_allow_commands_for_the_user(forge):
    with pytest.raises(DamagedDataError, match="allow_commands"):
        shardprep.open(forge("speech", entry("options", allow_commands=True)))


def test_a_bug_in_the_users_transform_is_not_blamed_on_the_data(scratch):
    with pytest.raises(KeyError, match="absent"):
        read(datasets.originals(scratch)["speech"], transform=lambda _, sample: sample["absent"])
