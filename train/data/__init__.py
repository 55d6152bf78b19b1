"""Readers for users' files, shared by every model."""

from train.data._images import (
    ImageSurvey,
    find_images,
    read_image,
    resize_image,
    subfolders,
    survey_images,
    write_image,
)
from train.data._rows import RowFile
from train.data._tfds import TfdsSet, open_tfds

__all__ = [
    "ImageSurvey",
    "RowFile",
    "TfdsSet",
    "find_images",
    "open_tfds",
    "read_image",
    "resize_image",
    "subfolders",
    "survey_images",
    "write_image",
]
