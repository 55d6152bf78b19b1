"""Files that are hostile, damaged or old. The good ones are in models/pix2pix/test_import.py."""

import pickle
import struct
import zipfile

import numpy as np
import pytest

from tests.support import ROOT
from train import InputError
from train.weights._torch_files import MAX_PICKLE_BYTES, TorchFile
from train.weights._weight_files import WeightFile

SAVED = ROOT / "tests/models/pix2pix/generators"
LEGACY, ZIP = SAVED / "resnet_legacy_shared.pth", SAVED / "unet_zip_half.pth"
HEAD = b"".join(pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
VALUES = np.arange(12, dtype="<f4")


def literal(value):
    return pickle.dumps(value, 2)[2:-1]


def python_2(offset=1, shape=(2, 3), strides=(1, 2), view=None, count=12):
    """A state dict as PyTorch 0.3 pickled it under Python 2, from a GPU."""
    storage = b"(U\x07storagectorch.cuda\nFloatStorage\nU\x017U\x06cuda:0%b%btQ"
    fields = storage % (literal(count), literal(view)) + b"".join(
        map(literal, (offset, shape, strides))
    )
    tensor = b"ctorch._utils\n_rebuild_tensor\n(%btR" % fields
    return b"\x80\x02ccollections\nOrderedDict\n]](U\x01w%bea\x85R." % tensor


def legacy(path, state):
    keys = pickle.dumps(["7"], 2)
    path.write_bytes(HEAD + state + keys + struct.pack("<q", len(VALUES)) + VALUES.tobytes())
    return path


def zipped(path, state, compression=zipfile.ZIP_STORED, **more):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in {"data.pkl": state, "data/7": VALUES.tobytes(), **more}.items():
            archive.writestr(f"archive/{name}", content)
    return path


@pytest.mark.parametrize(("view", "first"), [(None, 1), (("8", 4, 8), 5)])
def test_an_early_file_with_views_of_storages(view, first, tmp_path):
    file = TorchFile(legacy(tmp_path / "old.pth", python_2(view=view)))
    np.testing.assert_array_equal(file.read("w"), first + np.array([[0, 2, 4], [1, 3, 5]]))


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("write", [legacy, zipped, lambda path, state: path.write_bytes(state)])
def test_nothing_is_executed(write, protocol, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    write(tmp_path / "trap.pth", pickle.dumps({"w": Trap()}, protocol))
    with pytest.raises(InputError, match=r"trap.pth: it names '_?io.open'"):
        WeightFile(tmp_path / "trap.pth")
    assert not (tmp_path / "sprung").exists()


REFUSED = {
    "outside its storage": python_2(offset=7),
    "no valid size": python_2(strides=(1, -2)),
    "cut short|too short": python_2(count=2**40),
    "entry 'epoch' is not a tensor": pickle.dumps({"epoch": 3}, 2),
    "holds no state dict": b"\x80\x02]r\xff\xff\xff\xff.",  # The largest index of the memo.
    "malformed": b"\x80\x02})" + b"q\x00h\x00\x86" * 100 + b"Ns.",  # A key of 2 ** 100 tuples.
    "uses NEWOBJ": b"\x80\x02ccollections\nOrderedDict\n)\x81.",
    "over 1000 characters": pickle.dumps({"w" * 1001: 3}, 2),
    "limit of 2 MiB": pickle.dumps([0.5] * (MAX_PICKLE_BYTES // 9 + 1), 2),
}


@pytest.mark.parametrize("write", [legacy, zipped])
@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_pickle_is_refused_with_its_cause(write, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        TorchFile(write(tmp_path / "bad.pth", REFUSED[cause]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"compression": zipfile.ZIP_DEFLATED}, "compressed"),
        ({"constants.pkl": b""}, "TorchScript"),
        ({"byteorder": b"big"}, "big-endian"),
    ],
)
def test_another_kind_of_archive_is_named(options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        TorchFile(zipped(tmp_path / "other.pth", python_2(), **options))


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "it is empty"), (b"<!DOCTYPE html>", "starts with b'<!DOCTYPE")]
)
def test_a_failed_download_is_recognisable(content, cause, tmp_path):
    (tmp_path / "x.pth").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        WeightFile(tmp_path / "x.pth")


@pytest.mark.parametrize("source", [LEGACY, ZIP])
def test_a_file_that_is_cut_anywhere_says_so(source, tmp_path):
    whole = source.read_bytes()
    for length in [*range(4, len(whole), 211), len(whole) - 1]:
        (tmp_path / "cut.pth").write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            WeightFile(tmp_path / "cut.pth")


def test_a_changed_byte_in_an_archive_is_refused_or_changes_no_value(tmp_path):
    def content(path):
        file = TorchFile(path)
        return {name: file.read(name).tobytes() for name in file.shapes}

    whole, expected, refused = ZIP.read_bytes(), content(ZIP), 0
    places = range(0, len(whole), 199)
    for place in places:
        changed = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        (tmp_path / "changed.pth").write_bytes(changed)
        try:
            assert content(tmp_path / "changed.pth") == expected
        except InputError:
            refused += 1
    assert refused > len(places) / 2
