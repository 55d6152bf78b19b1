"""Readers for users' files, shared by every model."""

from train._cache_folder import cache_folder
from train._files import replacing
from train._outputs import is_result
from train.data._audio import find_audio, read_audio
from train.data._fingerprint import Fingerprint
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
from train.data._problems import Problems, counted
from train.data._rows import RowFile
from train.data._survey import survey_files
from train.data._text import json_lines, numbered_lines, open_text
from train.data._tfds import TfdsSet, open_tfds

__all__ = [
    "Fingerprint",
    "ImageSurvey",
    "Problems",
    "RowFile",
    "TfdsSet",
    "cache_folder",
    "counted",
    "find_audio",
    "find_images",
    "image_reader_bytes",
    "is_result",
    "json_lines",
    "numbered_lines",
    "open_text",
    "open_tfds",
    "read_audio",
    "read_image",
    "replacing",
    "resize_image",
    "subfolders",
    "survey_files",
    "survey_images",
    "write_image",
]
