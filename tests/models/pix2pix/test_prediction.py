"""What `predict` shows the network. A function that returns its input stands in for it."""

import numpy as np
import pytest

from tests.support import TINY_PIX2PIX, noise, save_image
from train import InputError
from train.common._outputs import OutputFolder
from train.data import read_image
from train.task._binding import bind
from train.task._config import as_stored, config_values
from train.task._config_files import load_config


def config_with(**values):
    return load_config("pix2pix", TINY_PIX2PIX | values)


def predict(config, source, output):
    """The shapes that the network was given."""
    seen = []

    def run(name, batch):
        seen.append(batch["input"].shape[1:3])
        return batch["input"]

    with OutputFolder(output).staging() as folder:
        job = config.task().prediction(source, folder, skip_bad=False)
        job.write(run)
        assert sorted(job.files) == sorted(p.name for p in folder.iterdir())
    assert {p.batch["input"].shape[1:3] for p in job.programs} == set(seen)
    return seen


def test_a_picture_is_shown_at_the_trained_scale_unless_the_key_or_an_old_run_says_not(tmp_path):
    source, config = save_image(tmp_path / "x.png", noise(128, 128)), config_with()
    assert predict(config, source, tmp_path / "out") == [(16, 16)]
    assert read_image(tmp_path / "out/x.png").shape == (128, 128, 3)
    for native in (config_with(predict_size="native"), as_stored(config, TINY_PIX2PIX, 1)):
        assert predict(native, source, tmp_path / "out") == [(128, 128)]


@pytest.mark.parametrize(("direction", "half"), [("AtoB", 0), ("BtoA", 1)])
def test_pairs_like_the_training_datas_give_their_input_half(direction, half, tmp_path):
    save_image(tmp_path / "data/x.png", np.hstack([noise(16, 16, 0), noise(16, 16, 1)]))
    config = bind(config_with(direction=direction), tmp_path / "data", {}, skip_bad=False).config
    stored = load_config("pix2pix", config_values(config))
    predict(stored, tmp_path / "data", tmp_path / "out")
    np.testing.assert_array_equal(read_image(tmp_path / "out/x.png"), noise(16, 16, half))


def test_wide_inputs_stay_whole_for_a_run_on_separate_files(tmp_path):
    for side in "AB":
        save_image(tmp_path / f"data/{side}/x.png", noise(16, 32))
    config = bind(config_with(pair_aspects="2"), tmp_path / "data", {}, skip_bad=False).config
    predict(config, tmp_path / "data/A", tmp_path / "out")
    assert read_image(tmp_path / "out/x.png").shape == (16, 32, 3)


@pytest.mark.parametrize(
    ("keys", "widths", "expected"),
    [
        ({"pair_aspects": "2,2"}, [30, 40, 45], [30, 40, 45]),
        ({"pair_aspects": "2,2"}, [60, 61], [30, 30]),
        ({"pair_aspects": "2,2"}, [60, 30], "but .*1.png does not"),
        ({"pair_aspects": "[3, 3]"}, [90], [45]),
        ({"pair_aspects": "[3, 3]"}, [60], [60]),
        ({"pair_aspects": "1.5,4"}, [60], "could be such a pair or one half"),
        ({"pair_aspects": "1.5,4"}, [60, 120], [30, 60]),
        ({}, [45], [45]),
        ({}, [60], "do not record"),
        ({"predict_input": "single"}, [60], [60]),
        ({"predict_input": "single", "pair_aspects": "2,2"}, [60], [60]),
        ({"predict_input": "pair", "pair_aspects": "[]"}, [60, 30], [30, 15]),
    ],
)
def test_the_form_is_taken_only_where_there_is_one_reading(keys, widths, expected, tmp_path):
    for n, width in enumerate(widths):
        save_image(tmp_path / f"in/{n}.png", noise(30, width))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"{expected}.*predict_input=pair.*input=single"):
            predict(config_with(**keys), tmp_path / "in", tmp_path / "out")
    else:
        predict(config_with(**keys), tmp_path / "in", tmp_path / "out")
        assert [read_image(p).shape[1] for p in sorted(tmp_path.glob("out/*.png"))] == expected


def test_earlier_results_are_left_out_only_where_the_output_lies_among_the_inputs(tmp_path):
    save_image(tmp_path / "in/x.png", noise(16, 16))
    for source, output in [("in", "in/first"), ("in", "in/second"), ("in/first", "third")]:
        assert len(predict(config_with(), tmp_path / source, tmp_path / output)) == 1
    save_image(tmp_path / "third/own.png", noise(16, 16))
    assert len(predict(config_with(), tmp_path / "third", tmp_path / "fourth")) == 2


def test_a_sweep_scores_its_trials_at_one_size():
    def comparable(*trials):
        return config_with().comparable([config_with(**values) for values in trials])

    assert comparable({"image_size": 16}, {"image_size": 64}) == {"score_size": 64}
    assert comparable(*({"image_size": n, "score_size": 32} for n in (16, 64))) == {}
    assert comparable({"ngf": 2}, {"ngf": 4}) == {}
    with pytest.raises(InputError, match="score_size"):
        comparable({"score_size": 16}, {"score_size": 64})
