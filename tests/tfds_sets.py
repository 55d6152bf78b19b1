"""Prepares tiny TFDS sets from examples in memory. Nothing is downloaded."""

import io
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image


def encoded(pixels, image_format="PNG"):
    """An image as TFDS takes it without TensorFlow."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(file, image_format)
    return file.getvalue()


def define_set(name, features, splits, *, config=None, version="1.0.0", supervised_keys=None):
    """A builder class. `splits` maps each split to its examples, whose order is kept."""

    def info(self):
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=supervised_keys,
            disable_shuffling=True,
        )

    members = {
        "__module__": __name__,
        "name": name,
        "VERSION": tfds.core.Version(version),
        "BUILDER_CONFIGS": [tfds.core.BuilderConfig(name=config)] if config else [],
        "_info": info,
        "_split_generators": lambda _, __: {key: enumerate(rows) for key, rows in splits.items()},
        "_generate_examples": None,
    }
    return type(name, (tfds.core.GeneratorBasedBuilder,), members)


def prepare_set(root, name, features, splits, **options):
    """Writes the set below `root`, which stands for TFDS_DATA_DIR, and returns its folder."""
    with tfds.core.registered.skip_registration():
        builder = define_set(name, features, splits, **options)(
            data_dir=root, file_format="array_record"
        )
    builder.download_and_prepare()
    return Path(builder.data_dir)
