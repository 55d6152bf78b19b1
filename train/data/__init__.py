"""The one home of readers for users' files. docs/data.md states their rules."""

from snugfit.machine import cache_folder
from train.common._files import replacing
from train.common._outputs import is_result
from train.data._audio import find_audio, read_audio
from train.data._captions import CaptionedImages, Captions, open_captions
from train.data._channels import row_bands
from train.data._fingerprint import Fingerprint
from train.data._image_pairs import ImagePair, open_image_pairs
from train.data._images import (
    ImageSurvey,
    find_images,
    image_reader_bytes,
    read_image,
    resize_image,
    survey_images,
    write_image,
    write_raster,
)
from train.data._items import Items, Labelled, Spectrogram, Wanted
from train.data._json import json_lines
from train.data._keys import CaptionKeys, ImagePairKeys, LabelKeys, SentenceKeys, ValueRange
from train.data._labelled import open_labelled, open_unlabelled
from train.data._pixel_formats import PixelFormat
from train.data._problems import BadRecord, Problems, counted
from train.data._rasters import RasterSurvey, find_rasters, survey_rasters
from train.data._rows import RowFile
from train.data._sentence_lines import read_sentence_pairs, read_sentences
from train.data._sentences import SentencePairs, open_sentence_pairs
from train.data._text import numbered_lines, open_text
from train.data._tfds import TfdsSet, open_tfds

__all__ = [
    "BadRecord",
    "CaptionKeys",
    "CaptionedImages",
    "Captions",
    "Fingerprint",
    "ImagePair",
    "ImagePairKeys",
    "ImageSurvey",
    "Items",
    "LabelKeys",
    "Labelled",
    "PixelFormat",
    "Problems",
    "RasterSurvey",
    "RowFile",
    "SentenceKeys",
    "SentencePairs",
    "Spectrogram",
    "TfdsSet",
    "ValueRange",
    "Wanted",
    "cache_folder",
    "counted",
    "find_audio",
    "find_images",
    "find_rasters",
    "image_reader_bytes",
    "is_result",
    "json_lines",
    "numbered_lines",
    "open_captions",
    "open_image_pairs",
    "open_labelled",
    "open_sentence_pairs",
    "open_text",
    "open_tfds",
    "open_unlabelled",
    "read_audio",
    "read_image",
    "read_sentence_pairs",
    "read_sentences",
    "replacing",
    "resize_image",
    "row_bands",
    "survey_images",
    "survey_rasters",
    "write_image",
    "write_raster",
]
