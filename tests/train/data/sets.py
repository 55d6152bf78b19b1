"""Opens data sets as the commands do, and keeps what the readers found."""

import contextlib
import dataclasses
import re

import numpy as np

from tests.support import noise, save_image
from train.data import LabelKeys, Spectrogram, Wanted, open_labelled
from train.data._request import Findings, Request, reading, request

LOUDNESS = Spectrogram(8000, lambda samples: np.full((2, 3), samples.max()), lambda count: count)


def labelled(source, skip_bad=False, *, size=None, channels=None, classes=None, **keys):
    wanted = Wanted(size, channels, classes, LOUDNESS)
    with reading(dataclasses.replace(request(), test=True)):
        return open_labelled(str(source), LabelKeys(**keys), wanted, skip_bad=skip_bad)


def class_names(data):
    splits = data.train, data.validation, data.test
    return [" ".join(data.classes[item.labels[0]] for item in split) for split in splits]


def words(text):
    return re.sub(r"[^\w\s]", "", text.lower()).split()


@contextlib.contextmanager
def checking(limit_bytes=None):
    with reading(Request(limit_bytes, True, findings := Findings())):
        yield findings


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def pictures(folder, names, shape=(4, 8)):
    for seed, name in enumerate(names.split()):
        save_image(folder / name, noise(*shape, seed))
