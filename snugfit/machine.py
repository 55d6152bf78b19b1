"""What a program around `snugfit.plan` needs to know of its machine, as the trainer does.

Only `prepare_process` and `release_memory` leave anything changed.
"""

from snugfit._cache_folder import cache_folder
from snugfit._cpu._host import collecting_new_objects
from snugfit._cpu._host import trim as release_memory
from snugfit._devices import Devices, host_total_and_free_bytes, prepare_process
from snugfit._hosts import gathered
from snugfit._sizes import format_size, parse_size
from snugfit._xla._cards import caveat as target_caveat
from snugfit._xla._driver import card_count, suitable_cuda
from snugfit._xla._margin import is_out_of_memory
from snugfit._xla._monitor import PeakMonitor

__all__ = [
    "Devices",
    "PeakMonitor",
    "cache_folder",
    "card_count",
    "collecting_new_objects",
    "format_size",
    "gathered",
    "host_total_and_free_bytes",
    "is_out_of_memory",
    "parse_size",
    "prepare_process",
    "release_memory",
    "suitable_cuda",
    "target_caveat",
]
