"""Readers for users' files, shared by every model."""

from train._cache_folder import cache_folder
from train.data._audio import find_audio, read_audio
from train.data._images import (
    ImageSurvey,
    find_images,
    image_reader_bytes,
    read_image,
    resize_image,
    subfolders,
    survey_images,
    write_image,
)
from train.data._rows import RowFile
from train.data._survey import survey_files
from train.data._tfds import TfdsSet, open_tfds

__all__ = [
    "ImageSurvey",
    "RowFile",
    "TfdsSet",
    "cache_folder",
    "find_audio",
    "find_images",
    "image_reader_bytes",
    "open_tfds",
    "read_audio",
    "read_image",
    "resize_image",
    "subfolders",
    "survey_files",
    "survey_images",
    "write_image",
]
