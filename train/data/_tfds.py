"""Data sets of TensorFlow Datasets, read without TensorFlow. docs/data.md states the rules."""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from train.common._errors import InputError
from train.data._account import Account
from train.data._folders import open_file
from train.data._keys import SplitKeys
from train.data._request import request
from train.data._splits import choose_splits, named_parts

_NAME = re.compile(r"(?P<name>\w+)(/(?P<config>[\w+.-]+))?(:(?P<version>[\d*]+\.[\d*]+\.[\d*]+))?")
_INFO = "dataset_info.json"
_OPEN_SHARDS = 64


class _Records:
    def __init__(self, name: str, source: Any, shards: int) -> None:
        self.name, self.source, self._shards = name, source, shards
        self._lock, self._reads = threading.Lock(), 0

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> dict[str, Any]:
        position = range(len(self))[index]
        try:
            with self._lock:
                self._reads += 1
                # ArrayRecord keeps every shard open that it has read, and a set may have 1,024.
                if self._shards > _OPEN_SHARDS and self._reads % _OPEN_SHARDS == 0:
                    self.source.data_source.__exit__(None, None, None)
                return self.source[position]
        except Exception as error:  # ArrayRecord, protobuf and TFDS each have their own.
            raise InputError(
                f"{self.name} cannot be read at record {position}: {error}. Delete the folder "
                "and prepare the set again."
            ) from None


@dataclass(frozen=True)
class TfdsSet(Mapping[str, _Records]):
    """Each split's records, by index. Images stay encoded, for `read_image`."""

    splits: Mapping[str, _Records]
    info: Any
    """The `tfds.core.DatasetInfo`: features, class names and supervised keys."""
    images: tuple[str, ...]
    """The keys of a record that hold one image each."""
    class_labels: tuple[str, ...]
    """The keys of a record that hold one class index each."""

    def __getitem__(self, split: str) -> _Records:
        return self.splits[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self.splits)

    def __len__(self) -> int:
        return len(self.splits)

    def choose(self, source: str, keys: SplitKeys, account: Account) -> dict[str, list[str]]:
        """The set's own splits that make each of ours."""
        chosen = choose_splits(source, self, named_parts(keys, source, self), account)
        for split, names in chosen.items():
            account.in_split(split, *(f"{source} ({name})" for name in names))
        for name in sorted(set(self).difference(*chosen.values())):
            account.leave_out(source, f"split {name}", "name it in train_files to train on it")
        return chosen

    def encoded(self, split: str, index: int, key: str) -> bytes:
        return self[split][index][key]


def open_tfds(source: str) -> TfdsSet:
    """Opens `tfds:NAME[/CONFIG][:VERSION]` or `tfds:FOLDER`, preparing a named set if need be."""
    folder = _folder(source.removeprefix("tfds:"))
    import tensorflow_datasets as tfds  # It takes two seconds, so only its users wait.

    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    try:
        _check_classes(folder, tfds.features.FeatureConnector._registered_features)
        # Unlike `tfds.builder`, this runs none of the set's own code, which may use TensorFlow.
        builder = tfds.builder_from_directory(folder)
        if tfds.core.FileFormat.ARRAY_RECORD not in builder.info.available_file_formats():
            raise InputError(
                f"{folder} is not prepared as ArrayRecord, and TFRecord cannot be read by index. "
                "Move that folder away or set TFDS_DATA_DIR to another, and give the set's name "
                "to have it prepared again."
            )
        features = dict(builder.info.features.items())
        images, labels = (
            tuple(key for key, feature in features.items() if isinstance(feature, kind))
            for kind in (tfds.features.Image, tfds.features.ClassLabel)
        )
        sources = builder.as_data_source(
            decoders={key: tfds.decode.SkipDecoding() for key in images},
            file_format="array_record",
        )
    except InputError:
        raise
    except Exception as error:  # TFDS has no error type for a damaged folder.
        raise InputError(
            f"{folder} cannot be opened: {error}. Delete the folder and prepare the set again."
        ) from None
    splits = {
        str(split): _Records(f"{folder} ({split})", one, builder.info.splits[split].num_shards)
        for split, one in sources.items()
    }
    return TfdsSet(splits, builder.info, images, labels)


def _check_classes(folder: Path, registered: Container[str]) -> None:
    """TFDS would import whichever module a feature's class names, and data must not choose code."""

    def check(fields: dict[str, Any]) -> dict[str, Any]:
        for key in ("pythonClassName", "python_class_name", "type"):
            if isinstance(name := fields.get(key), str) and "." in name and name not in registered:
                raise InputError(
                    f"{folder} has a feature of the class {name}, which is not TFDS's own and is "
                    "never imported. Prepare the set with TFDS's features."
                )
        return fields

    for path in (folder / "features.json", folder / _INFO):
        if path.exists():
            with open_file(path) as file:
                json.load(file, object_hook=check)


def _folder(name: str) -> Path:
    if (Path(os.path.expanduser(name)) / _INFO).is_file():
        return Path(os.path.expanduser(name))
    if not (parts := _NAME.fullmatch(name)):
        raise InputError(
            f"tfds:{name} is neither a name such as tfds:mnist or tfds:coco_captions/2014:1.1.0, "
            f"nor a folder that holds {_INFO}. Community data sets are not read."
        )
    root = Path(os.path.expanduser(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"))
    home = root / parts["name"]
    prepared = {
        tuple(map(int, info.parent.name.split("."))): info.parent
        for info in (home / (parts["config"] or _default_config(home))).glob(
            f"{parts['version'] or '*'}/{_INFO}"
        )
        if re.fullmatch(r"\d+\.\d+\.\d+", info.parent.name)
    }
    return prepared[max(prepared)] if prepared else _prepare(name, root)


def _default_config(home: Path) -> str:
    try:
        return json.loads((home / ".config/metadata.json").read_bytes())["default_config_name"]
    except (OSError, ValueError, KeyError):
        return ""


def _prepare(name: str, root: Path) -> Path:
    """In a process of its own, so that TensorFlow's memory is never the training's."""
    if not request().download:
        raise InputError(
            f"tfds:{name} is not prepared in {root}, and this command downloads nothing. Set "
            f"TFDS_DATA_DIR, or prepare the set with check --data=tfds:{name}."
        )
    script = Path(__file__).with_name("_tfds_prepare.py")
    child = subprocess.run(
        [sys.executable, "-P", script, name, root], stdout=subprocess.PIPE, check=False
    )
    if child.returncode:
        raise InputError(
            f"Preparing tfds:{name} ended with status {child.returncode}. Check the free memory, "
            f"and the free space in {root}."
        )
    answer = json.loads(child.stdout.splitlines()[-1])
    if "problem" in answer:
        raise InputError(answer["problem"])
    return Path(answer["folder"])
