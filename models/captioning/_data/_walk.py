"""A walk over folders that ends soon, wherever it starts."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MAX_FOLDERS = 1000


def walk(top: Path, levels: int, skip: Path | None = None) -> Iterator[Path]:
    """`top` and the visible folders up to `levels` below it, the shallowest first."""
    queue, seen = deque([(top, 0)]), {os.path.realpath(path) for path in (top, skip or top)}
    while queue:
        folder, level = queue.popleft()
        yield folder
        if level == levels or len(seen) >= _MAX_FOLDERS:
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            names = sorted(e.name for e in entries if visible(e.name) and e.is_dir())
            for name in names[: _MAX_FOLDERS - len(seen)]:
                if (real := os.path.realpath(folder / name)) not in seen:
                    seen.add(real)
                    queue.append((folder / name, level + 1))


def visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
