import pytest

from train import InputError
from train.task._config_files import load_config


def test_typed_values_are_converted_by_their_annotation():
    typed = {"use_gan": "False", "direction": "btoa", "learning_rate": "1e-3", "score_size": "None"}
    config = load_config("Pix2Pix_small", typed)
    assert [getattr(config, key) for key in typed] == [False, "BtoA", 0.001, None]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("batch_size", "0", "greater than 0"),
        ("batch_size", "2.5", "valid integer"),
        ("learning_rate", "nan", "finite"),
        ("seed", "-1", "greater than or equal to 0"),
        ("norm", "layer", "'batch' or 'instance'"),
        ("use_gan", "maybe", "boolean"),
    ],
)
def test_bad_values_name_the_key_and_the_rule(key, value, cause):
    with pytest.raises(InputError, match=f"{key}.*{cause}"):
        load_config("pix2pix", {key: value})


def test_a_config_file_imports_its_neighbours(tmp_path):
    (tmp_path / "my_sizes.py").write_text("WIDTH = 12")
    (tmp_path / "mine.py").write_text(
        "import my_sizes\nfrom models.pix2pix import Pix2PixConfig\n"
        "config = Pix2PixConfig(ngf=my_sizes.WIDTH)"
    )
    assert load_config(tmp_path / "mine.py").ngf == 12


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "does not exist"),
        ("settings = 1", "must define `config`"),
        ("\nconfig = missing", "line 2, failed with NameError"),
        ("config = (", "SyntaxError"),
    ],
)
def test_a_broken_config_file_is_explained(tmp_path, source, cause):
    if source:
        (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        load_config(tmp_path / "mine.py")
