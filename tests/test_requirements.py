import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT


def allowed(name):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (requirement,) = (found for found in map(Requirement, listed) if found.name == name)
    return requirement.specifier


@pytest.mark.parametrize(
    ("name", "newest_that_fails"),
    [
        ("submitit", "1.5.3"),  # Every job imports pkg_resources, which setuptools has dropped.
        ("tensorflow-datasets", "4.9.9"),  # It reads a field's `label`, which protobuf 7 lacks.
        ("safetensors", "0.7.0"),  # Saving copies the arrays, so an export holds them twice.
    ],
)
def test_releases_that_are_known_to_fail_cannot_be_installed(name, newest_that_fails):
    assert newest_that_fails not in allowed(name)


def test_it_installs_beside_the_last_transformers_with_flax_models():
    assert "0.36.0" in allowed("huggingface-hub")  # transformers 4.57.6 needs one below 1.0.
