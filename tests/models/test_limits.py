"""Each small config keeps a limit near its smallest, as the kernel counts its memory."""

import json
import os

import pytest

from tests.support import flags, run_command

MIB = 2**20
LIMITS = {
    "capsnet_small": (76, {}),
    "captioning_small": (200, {}),
    "pix2pix_small": (120, {}),
    "rnnsearch_small": (88, {"length_buckets": 1}),
    "transformer_small": (88, {"length_buckets": 1}),
}
"""In MiB, beside the 1 MiB a core that the allowance has."""


@pytest.mark.parametrize("name", LIMITS)
def test_the_observed_peak_is_within_the_limit(name, tmp_path):
    mib, values = LIMITS[name]
    limit_bytes, file = (mib + os.cpu_count()) * MIB, tmp_path / "report.json"
    words = [f"--config={name}", *flags(values), f"--memory_limit={limit_bytes}", "--measure"]
    result = run_command("report", *words, f"--json={file}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert limit_bytes / 3 < json.loads(file.read_text())["observed_peak_bytes"] <= limit_bytes
