import gzip

import pytest

from train import InputError
from train.data import Problems, json_lines, numbered_lines

TEXT = "\ufeffÉté ×\r\n\n上\rb\nend"  # noqa: RUF001


@pytest.fixture
def file(tmp_path):
    def file(content):
        (tmp_path / "x").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "x"

    return file


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_every_marked_encoding_gives_the_same_lines(file, encoding, pack):
    path, first = file(pack(TEXT.encode(encoding))), TEXT[1:8]
    assert [line for _, line in numbered_lines(path)] == [first, "\n", "上\r", "b\n", "end"]
    assert list(numbered_lines(path, lf_only=True))[2:] == [(3, "上\rb\n"), (4, "end")]


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_the_limit_on_a_line_counts_characters_without_its_ending(file, ending):
    longest = "é" * 65_536
    assert list(numbered_lines(file(longest + ending))) == [(1, longest + ending)]
    with pytest.raises(InputError, match="line 2: over the limit of 65,536 characters"):
        list(numbered_lines(file(f"a\n{longest}é{ending}")))


def test_each_bad_json_line_is_named_and_the_others_are_read(file):
    def nested(levels):
        return b'{"a":' * levels + b"1" + b"}" * levels

    lines = [b'{"a": 1}', b" ", b"[1]", b'{"a"', b'{"\xe9": 1}', nested(200), nested(5000)]
    problems = Problems("bad line")
    found = dict(json_lines(file(b"\r\n".join(lines)), problems))
    assert [number for number, record in found.items() if record] == [1, 6]
    causes = r"(?s)4 bad lines.*line 3: .*object.*4: Invalid JSON.*5: not UTF-8.*7: .*recursion lim"
    with pytest.raises(InputError, match=causes):
        problems.refuse("Mend them.")
