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

__all__ = [
    "ImageSurvey",
    "find_images",
    "read_image",
    "resize_image",
    "subfolders",
    "survey_images",
    "write_image",
]
