"""Measures the memory and CPU time of opening each kind of data, at one size and at ten times that.

    python scripts/measure_data.py [KIND ...]

Each set is generated, and then opened and checked in a fresh process, as `check` and training do.
That process first opens a tiny set, so that libraries are loaded. Memory is how far its peak then
rises above what was resident, as Linux counts it. Sentences are also read through once.
"""

import argparse
import csv
import io
import json
import multiprocessing
import re
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet
import soundfile
from PIL import Image

from train import data

_TINY = 40
_CAPTIONS = 5


def texts(count: int, seed: int = 0) -> Iterator[str]:
    rng = np.random.default_rng(seed)
    return (" ".join(f"w{n}" for n in rng.integers(2000, size=11)) for _ in range(count))


def pixels(count: int, width: int = 28) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(count, 28, width), dtype=np.uint8)


def pictures(folder: Path, count: int, width: int = 28) -> Iterator[str]:
    """Writes them into ten folders, and gives their names."""
    for number, values in enumerate(pixels(count, width)):
        (path := folder / f"c{number % 10}/{number:07}.png").parent.mkdir(exist_ok=True)
        Image.fromarray(values).save(path)
        yield path.relative_to(folder).as_posix()


def write_table(path: Path, **columns: list[object]) -> None:
    rows = zip(*columns.values(), strict=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table(columns), path)
    elif path.suffix == ".jsonl":
        path.write_text(
            "".join(json.dumps(dict(zip(columns, r, strict=True))) + "\n" for r in rows)
        )
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([columns, *rows])


def write_sentences(folder: Path, count: int, form: str) -> None:
    if form != "aligned":
        write_table(folder / f"train.{form}", en=[*texts(count)], fr=[*texts(count, 1)])
        return
    for seed, language in enumerate(("en", "fr")):
        (folder / f"train.{language}").write_text("\n".join(texts(count, seed)))


def write_arrays(folder: Path, count: int, form: str) -> None:
    arrays = {"images": pixels(count), "labels": (np.arange(count) % 10).astype(np.uint8)}
    if form == "npz":
        np.savez(folder / "set.npz", allow_pickle=False, **arrays)
    elif form == "hdf5":
        with h5py.File(folder / "set.h5", "w") as file:
            file.update(arrays)
    else:
        for name, array in arrays.items():
            header = struct.pack(f">{array.ndim + 1}I", 2048 + array.ndim, *array.shape)
            (folder / f"train-{name}-idx{array.ndim}-ubyte").write_bytes(header + array.tobytes())


def write_classes(folder: Path, count: int, form: str) -> None:
    if form == "sounds":
        for number, values in enumerate(pixels(count)):
            soundfile.write(folder / f"c{number % 10}_{number}.wav", values.ravel() / 256, 8000)
    elif form == "parquet":
        images: list[object] = []
        for values in pixels(count):
            Image.fromarray(values).save(file := io.BytesIO(), "PNG")
            images.append({"bytes": file.getvalue()})
        write_table(folder / "train.parquet", image=images, label=[n % 10 for n in range(count)])
    else:
        list(pictures(folder, count))


def write_captions(folder: Path, count: int, form: str) -> None:
    names, captions = list(pictures(folder, count)), list(texts(_CAPTIONS * count))
    if form == "coco":
        images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
        annotations = [{"image_id": n % count, "caption": c} for n, c in enumerate(captions)]
        (folder / "set.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    elif form == "csv":
        write_table(folder / "set.csv", image=[*names] * _CAPTIONS, caption=[*captions])
    else:
        for number, name in enumerate(names):
            (folder / name).with_suffix(".txt").write_text("\n".join(captions[number::count]))


def write_pairs(folder: Path, count: int, form: str) -> None:
    for side in "AB":
        (folder / side).mkdir()
        list(pictures(folder / side, count))


def open_sentences(source: str) -> int:
    return sum(1 for _ in data.open_sentence_pairs(source, data.SentenceKeys(), skip_bad=False))


def open_classes(source: str) -> int:
    sound = data.Spectrogram(8000, lambda samples: np.resize(samples, (36, 60)), int)
    wanted = data.Wanted(spectrogram=sound)
    return len(data.open_labelled(source, data.LabelKeys(), wanted, skip_bad=False).unsplit or ())


def open_captions(source: str) -> int:
    found = data.open_captions(source, data.CaptionKeys(), str.split, skip_bad=False)
    return len(found.unsplit or ())


def open_pairs(source: str) -> int:
    return len(data.open_image_pairs(source, data.ImagePairKeys(), skip_bad=False).unsplit or ())


KINDS = {
    "sentences": (write_sentences, open_sentences, 50_000, ("aligned", "csv", "jsonl", "parquet")),
    "arrays": (write_arrays, open_classes, 20_000, ("idx", "npz", "hdf5")),
    "classes": (write_classes, open_classes, 3_000, ("folders", "parquet", "sounds")),
    "captions": (write_captions, open_captions, 3_000, ("coco", "csv", "sidecars")),
    "pairs": (write_pairs, open_pairs, 3_000, ("folders",)),
}


def status_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(read: Callable[[str], int], tiny: str, source: str) -> tuple[int, float, float]:
    """The examples that were read, the rise of the peak in MiB, and the CPU seconds."""
    read(tiny)
    resident, started = status_mib("VmRSS"), time.process_time()
    count = read(source)
    return count, status_mib("VmHWM") - resident, time.process_time() - started


def row(kind: str, form: str) -> str:
    write, read, count, _ = KINDS[kind]
    memory, seconds = [], []
    with tempfile.TemporaryDirectory() as root:
        folders = {size: Path(root, str(size), "set") for size in (_TINY, count, 10 * count)}
        for size, folder in folders.items():
            folder.mkdir(parents=True)
            write(folder, size, form)
        for size in (count, 10 * count):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                sources = str(folders[_TINY]), str(folders[size])
                found, mib, taken = pool.apply(measure, (read, *sources))
            if found != size:
                raise SystemExit(f"{kind} as {form}: {found} of {size} examples were read.")
            memory.append(f"{mib:.1f}")
            seconds.append(f"{taken:.2f}")
    return f"| {' | '.join([kind, form, f'{count:,}', *memory, *seconds])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"default: {' '.join(KINDS)}")
    kinds = parser.parse_args().kinds or KINDS
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        parser.error(f"there is no kind {unknown[0]}; choose from {', '.join(KINDS)}")
    print("| data | form | examples | MiB | at 10 times | CPU seconds | at 10 times |")
    print("|---" * 7 + "|")
    for kind in kinds:
        for form in KINDS[kind][-1]:
            print(row(kind, form), flush=True)


if __name__ == "__main__":
    main()
