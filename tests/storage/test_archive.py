import datetime
import io
import json
import random
import zipfile
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
import pytest

from glassfit.runtime import limits, migrations, storable
from glassfit.runtime.arrays import Floats, Int32s
from glassfit.runtime.errors import InputError
from glassfit.storage import archive


@dataclass(frozen=True)
class Pair:
    left: Int32s
    right: float | None


@dataclass(frozen=True)
class Record:
    weights: Floats
    pairs: tuple[Pair, ...] = ()
    kind: Literal["a", "b"] = "a"
    notes: dict[str, Any] | None = None


TYPES = {"Pair": Pair, "Record": Record}


@pytest.fixture
def path(tmp_path, monkeypatch):
    for name, cls in TYPES.items():
        monkeypatch.setitem(storable.NAME_BY_TYPE, cls, name)
    return tmp_path / "model.glassfit"


def load(path):
    return archive.read_archive(path, TYPES.__getitem__)


def again(value, path):
    archive.write_archive(value, path)
    return load(path)


def rewrite(path, change):
    """Change the members, and seal them again as a true file's are."""
    with path.open("rb") as file:
        members, _ = archive.unpack(file)
    change(members)
    with path.open("wb") as file:
        archive.pack(members, file)


def replacing(old, new):
    return lambda members: members.update({archive.STATE: members[archive.STATE].replace(old, new)})


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


LEAVES = [
    *(
        None,
        True,
        2**70,
        -0.0,
        5e-324,
        0.1 + 0.2,
        float("nan"),
        float("inf"),
        float("-inf"),
        "",
        "서울\ud800",
    ),
    *(np.float32(0.1), np.float64("nan"), np.uint64(2**64 - 1), np.bool_(True), np.datetime64("2024-01-31")),
    *(
        datetime.date(2024, 1, 31),
        datetime.datetime(2024, 1, 31, 9, tzinfo=datetime.UTC),
        {"type": "x", "state": {}},
    ),
    *(np.array(["a", "bc"]), np.array([["a"], [None]], object), np.empty((0, 3), np.uint8), np.array(1.5)),
]


def random_value(rng, depth=0):
    if depth == 3 or rng.random() < 0.3:
        return rng.choice(LEAVES)
    items = [random_value(rng, depth + 1) for _ in range(rng.randint(0, 4))]
    keys = rng.choice(["abcd", [1, (2, "x"), None, 2.5]])
    return rng.choice([items, tuple(items), dict(zip(keys, items, strict=False))])


def test_values_come_back_as_they_were(path):
    value = [*LEAVES, *(random_value(random.Random(seed)) for seed in range(100))]
    assert repr(again(value, path)) == repr(value)


def test_arrays_are_aligned_native_and_writable_and_keep_their_order(path):
    grid = np.arange(12.0).reshape(3, 4)
    arrays = [grid, grid.T, grid[:, ::2], grid.astype(">f4"), np.broadcast_to(True, 3), grid.astype("m8[s]")]
    for array, copy in zip(arrays, again(arrays, path), strict=True):
        np.testing.assert_array_equal(copy, array)
        assert (copy.flags.aligned, copy.flags.writeable, copy.dtype) == (
            True,
            True,
            array.dtype.newbyteorder("="),
        )
        assert copy.flags.f_contiguous if array.flags.fnc else copy.flags.c_contiguous


def test_frames(path):
    frame = pl.DataFrame(
        {
            "float": [float("nan"), None],
            "int": pl.Series([None, 2**63], dtype=pl.UInt64),
            "flag": [True, None],
            "text": ["a", None],
            "enum": pl.Series(["b", None], dtype=pl.Enum(["b", "a"])),
            "day": [datetime.date(2024, 1, 31), None],
            "moment": [datetime.datetime(2024, 1, 31, tzinfo=datetime.UTC), None],
            "time": [datetime.time(9), None],
            "list": [["a"], []],
            "struct": [{"a": 1}, None],
            "nothing": [None, None],
        }
    )
    for original in (frame, frame.clear(), pl.DataFrame()):
        copy = again(original, path)
        assert copy.schema == original.schema
        assert copy.equals(original)


def test_the_file_is_json_and_arrays_and_the_same_every_time(path):
    record = Record(np.ones(2), (Pair(np.zeros(1, np.int32), None),))
    assert repr(again(record, path)) == repr(record)
    content = path.read_bytes()
    assert zipfile.ZipFile(path).namelist() == ["manifest.json", "state.json", "arrays/0.npy", "arrays/1.npy"]
    archive.write_archive(load(path), path)
    assert path.read_bytes() == content
    assert archive.saved_size(record) == len(content)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (
            Record(np.ones(1), notes={"kernel": len}),
            r"function 'len', found in Record\.notes\.kernel.*never code",
        ),
        (np.array([object()]), "an object of class object"),
        (Record(np.ones(1, np.float32)), r"Record\.weights should be .*, not an array of float32"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(path, value, cause):
    path.write_text("previous")
    with pytest.raises(InputError, match=cause):
        archive.write_archive(value, path)
    assert path.read_text() == "previous"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (replacing(b'"a"', b'"c"'), "Record.kind"),
        (replacing(b"1.5", b'"1.5"'), "Pair.right"),
        (replacing(b'"tuple":[', b'"tuple":[7,'), "Record.pairs"),
        (replacing(b'"array":1', b'"array":0'), "damaged"),
        (replacing(b'"kind"', b'"other"'), "damaged"),
        (replacing(b"null", b"[" * 100_000), "damaged"),
        (lambda members: members.update({"arrays/1.npy": npy(np.zeros(1))}), "Pair.left"),
        (
            lambda members: members.update({"arrays/0.npy": npy(np.array([len]), allow_pickle=True)}),
            "hold numbers",
        ),
        (lambda members: members.update({"arrays/0.npy": npy(np.ones(3))[:-8]}), "stated shape"),
    ],
)
def test_a_sealed_file_is_still_checked(path, change, cause):
    archive.write_archive(Record(np.ones(2), (Pair(np.zeros(1, np.int32), 1.5),)), path)
    rewrite(path, change)
    with pytest.raises(InputError, match=cause):
        load(path)


def test_any_cut_is_refused_and_no_changed_byte_changes_the_model(path):
    record = Record(np.arange(5.0))
    archive.write_archive(record, path)
    content = path.read_bytes()
    for at in range(0, len(content), 3):
        path.write_bytes(content[:at])
        with pytest.raises(InputError, match=r"cut short|not a glassfit model"):
            load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :])
        try:
            loaded = load(path)
        except InputError:
            continue
        assert repr(loaded) == repr(record)  # the byte was a date or a flag of the archive


@pytest.mark.parametrize(
    ("member", "old", "new", "cause"),
    [
        ("state.json", b"1.5", b"2.5", "altered"),
        (
            "manifest.json",
            b'"version": %d' % migrations.FORMAT_VERSION,
            b'"version": 99',
            "version 99, from a newer glassfit",
        ),
        ("manifest.json", b'"glassfit"', b'"other"', "not a glassfit model"),
    ],
)
def test_an_edited_archive_is_refused(path, member, old, new, cause):
    archive.write_archive([1.5], path)
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content.replace(old, new) if name == member else content)
    with pytest.raises(InputError, match=cause):
        load(path)


def test_size_is_checked_before_anything_is_unpacked(path, monkeypatch):
    archive.write_archive(np.zeros(100_000), path)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2**16)
    with pytest.raises(InputError, match="unpacks to 781 KiB; the limit is 64 KiB"):
        load(path)


def test_an_older_file_passes_through_every_later_migration(path, monkeypatch):
    monkeypatch.setattr(migrations, "FORMAT_VERSION", 1)
    archive.write_archive(Record(np.ones(1)), path)
    rewrite(path, replacing(b'"Record","state":{"weights"', b'"Old","state":{"halves"'))
    steps = {
        1: {"Record": lambda state: {"weights": 2 * state.pop("halves"), **state}},
        2: {"Record": lambda state: state | {"weights": state["weights"] + 1}},
    }
    monkeypatch.setattr(migrations, "FORMAT_VERSION", 3)
    monkeypatch.setattr(migrations, "STEPS", steps)
    monkeypatch.setattr(migrations, "RENAMED", {"Old": "Record"})
    assert load(path).weights.tolist() == [3]
    assert again(Record(np.ones(1)), path).weights.tolist() == [1]
    assert json.loads(zipfile.ZipFile(path).read("manifest.json"))["version"] == 3
