""".npy and .npz, against NumPy."""

import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import LuaError, run_lua

CODES = "f8 f4 f2 i8 i4 i2 i1 u8 u4 u2 u1 b1 c8".split()
COPY = "sp.load(arg[1]):save(arg[2])"


def arrays():
    """Each type in both byte orders, and in each arrangement that NumPy saves."""
    rng = np.random.default_rng(2)
    result = {}
    for code in CODES:
        base = rng.uniform(0, 100, (2, 3, 5))
        base = (base > 50 if code == "b1" else base + 1j * base[::-1] if code == "c8" else base).astype(code)
        for order in "<>":
            array = base.astype(order + code)
            for kind, view in {
                "c": array,
                "f": array.T,
                "scalar": array[0, 0, 0, ...],
                "empty": array[:0],
            }.items():
                result[f"{order}{code}/{kind} é"] = view
    return result


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype.newbyteorder("=")
    assert actual.shape == expected.shape
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_round_trip(tmp_path, write):
    expected = arrays()
    write(tmp_path / "theirs.npz", **expected)
    for name in ("ours.npz", "ours.safetensors"):
        run_lua(COPY, tmp_path / "theirs.npz", tmp_path / name)
    assert zipfile.ZipFile(tmp_path / "ours.npz").testzip() is None
    assert list(np.load(tmp_path / "ours.npz")) == list(expected)
    for found in (np.load(tmp_path / "ours.npz"), load_file(tmp_path / "ours.safetensors")):
        for name, array in expected.items():
            assert_same(found[name], array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_round_trip(tmp_path, version):
    expected = list(arrays().values())
    for i, array in enumerate(expected):
        with open(tmp_path / f"{i}.in", "wb") as file:
            np.lib.format.write_array(file, array, version)
    run_lua(
        """for i = 0, arg[2] - 1 do
          local path = ("%s/%d"):format(arg[1], i)
          sp.load(path .. ".in", { mmap = i % 3 == 0 }):save(path .. ".NPY")
        end""",
        tmp_path,
        len(expected),
    )
    for i, array in enumerate(expected):
        assert_same(np.load(tmp_path / f"{i}.NPY"), array)


@pytest.mark.parametrize(
    ("array", "word"),
    [
        (np.zeros(2, [("a", "f4"), ("b", "i2")]), "structured"),
        (np.zeros(2, "c16"), "wide complex.*c16"),
    ],
)
def test_other_types_are_refused_by_name(tmp_path, array, word):
    np.savez(tmp_path / "a.npz", good=np.zeros(1), bad=array)
    with pytest.raises(LuaError, match=f'entry "bad" is .*{word}'):
        run_lua("sp.load(arg[1])", tmp_path / "a.npz")
    run_lua(
        "assert(#sp.load(arg[1], { only = 'good' }) == 1 and select(2, sp.inspect(arg[1]))['bad.unreadable'])",
        tmp_path / "a.npz",
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_strings_and_objects_do_not_stop_the_arrays(tmp_path, save):
    ragged = np.array([np.ones(1), np.full(2, 2.0)], dtype=object)
    others = {"names": np.array(["a"]), "when": np.datetime64("2020"), "config": {"depth": 3}}
    save(tmp_path / "a.npz", w=np.zeros(1), ragged=ragged, **others)
    run_lua(
        """local state, metadata = sp.load(arg[1])
        assert(table.concat(state:names(), " ") == "w ragged.0 ragged.1" and state:get("ragged.1"):sum() == 4)
        assert(metadata["config.depth"] == 3 and metadata["names.__class__"] == "numpy.ndarray")""",
        tmp_path / "a.npz",
    )


def test_a_dictionary_that_np_save_pickled(tmp_path):
    np.save(tmp_path / "a.npy", {"conv": [np.float32([1, 2]), np.int8(3)]})
    run_lua("assert(sp.load(arg[1]) == sp.State { ['conv.0'] = sp.tensor { 1, 2 } })", tmp_path / "a.npy")


@pytest.mark.parametrize("count", [0, 66000])
def test_npz_with_no_members_or_more_than_a_plain_zip_can_count(tmp_path, count):
    np.savez(tmp_path / "theirs.npz", **{f"n{i}": np.int32(i) for i in range(count)})
    run_lua(
        COPY + " assert(sp.load(arg[2]) == sp.load(arg[1]))", tmp_path / "theirs.npz", tmp_path / "ours.npz"
    )
    found = np.load(tmp_path / "ours.npz")
    assert len(found) == count
    assert all(found[f"n{i}"] == i for i in range(0, count, 997))


def test_npz_past_4_gib(tmp_path):
    """One member of more than 4 GiB, and another that starts after it, in both directions."""
    rows = 2**22 + 1
    if shutil.disk_usage(tmp_path).free < 10 * 2**30:
        pytest.skip("needs 10 GiB of disk")
    path, row = tmp_path / "large.npz", (np.arange(1024) % 251).astype("u1")

    def assert_loads():
        run_lua(
            """local s = sp.load(arg[1], { mmap = true })
            local row = (sp.arange(1024, "i64") % 251):to "u8"
            assert(s:get "after" == row and s:get("large")[-1] == row and #s:get "large" == tonumber(arg[2]))""",
            path,
            rows,
        )

    try:
        run_lua(
            """local row = (sp.arange(1024, "i64") % 251):to "u8"
            sp.State { { "large", row:expand { tonumber(arg[2]), 1024 } }, { "after", row } }:save(arg[1])""",
            path,
            rows,
        )
        with np.load(path) as found, found.zip.open("large.npy") as member:
            assert_same(found["after"], row)
            np.lib.format.read_magic(member)
            assert np.lib.format.read_array_header_1_0(member)[0] == (rows, 1024)
            while block := member.read(2**24):  # zipfile checks the sum at the end.
                assert block[-1024:] == row.tobytes()
        assert_loads()

        np.savez(path, large=np.broadcast_to(row, (rows, 1024)), after=row)
        assert_loads()
    finally:
        path.unlink(missing_ok=True)
