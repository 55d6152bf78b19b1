import pytest
from hypothesis import given
from hypothesis import strategies as st

from train import InputError
from train.common._sizes import GIB, MIB, format_size, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1.4GB", 1_400_000_000),
        ("900MiB", 900 * MIB),
        ("4g", 4 * GIB),
        ("1,5 GB", 1_500_000_000),
        ("0,125gib", 128 * MIB),
        (" .5Gi ", GIB // 2),
        ("80%", 8 * GIB),
        ("12.5 %", GIB * 1.25),
        ("2000000000", 2_000_000_000),
        (5 * GIB, 5 * GIB),
    ],
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size(text, 10 * GIB) == size


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("lots", "Write it as 900MiB"),
        ("", "Write it as"),
        ("-1GB", "Write it as"),
        ("4 gigs", "Write it as"),
        ("9" * 5000, "Write it as"),
        ("8", "Did you mean 8GiB"),
        ("1000", "Did you mean 1000MiB"),
        ("1,500MB", "Write 1500 or 1.500"),
        ("0GB", "above zero"),
        ("0.5 bytes", "from 1 byte"),
        ("9" * 18 + "TB", "from 1 byte"),
        ("150%", "at most 100%"),
    ],
)
def test_unclear_sizes_are_refused_with_a_hint(text, hint):
    with pytest.raises(InputError, match=hint):
        parse_size(text, GIB)


@given(st.integers(MIB, 2**45))
def test_a_printed_need_typed_back_is_enough(size):
    assert size <= parse_size(format_size(size), 0) <= 1.01 * size + MIB
