import dataclasses

import numpy as np
import pytest

from tests.train.data.sets import labelled
from train import Config, InputError
from train.data import LabelKeys
from train.data._splits import named_paths
from train.task._config import as_stored, keys_of, with_values


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier(LabelKeys, Config):
    def task(self):
        raise NotImplementedError


def test_keys_are_read_from_a_command_line():
    given = {"value_range": "-1,4095", "label_pattern": "^(.),", "label_column": "2"}
    config = with_values(Classifier(), given)
    assert (config.value_range, config.label_pattern) == ((-1, 4095), "^(.),")
    assert {"train_files", "label_column"} <= set(keys_of(config, "data_keys"))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("value_range", "9,1", "higher one for white"),
        ("value_range", "0,nan", "higher one for white"),
        ("validation_examples", 10**30, "less than or equal"),
        ("label_pattern", "cat", "one group"),
        ("label_pattern", "(", "no regular expression"),
    ],
)
def test_bad_values_are_refused(key, value, cause):
    with pytest.raises(InputError, match=cause):
        with_values(Classifier(), {key: value})


def test_runs_of_the_first_release_hold_nothing_out():
    config = as_stored(Classifier(), {}, 1)
    assert (config.validation_examples, config.validate_on_test) == (0, True)


def test_a_key_that_the_source_cannot_use_is_refused(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.zeros((2, 2, 2)), y=[0, 1])
    with pytest.raises(InputError, match="label_pattern would have no effect"):
        labelled(tmp_path / "x.npz", label_pattern="(.)")


def test_a_name_without_its_suffix_means_the_shortest_names(tmp_path):
    for name in ("train.en", "train.fr.gz", "train.tok.en"):
        (tmp_path / name).touch()
    found = named_paths(LabelKeys(train_files="train"), tmp_path)
    assert [path.name for path in found["train"]] == ["train.en", "train.fr.gz"]
