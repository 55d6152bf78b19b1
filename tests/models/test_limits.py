"""Each small config keeps a tight limit, as the kernel counts its memory."""

import json
import os
import subprocess
import sys

import pytest

MIB = 2**20
LIMITS = {
    "capsnet_small": (76, {}),
    "captioning_small": (215, {}),
    "pix2pix_small": (120, {}),
    "rnnsearch_small": (104, {"length_buckets": 1}),
    "transformer_small": (104, {"length_buckets": 1}),
}
"""In MiB, beside the 1 MiB a core that the allowance has."""
MEASURE = (
    "import json, sys, train; "
    "print(train.plan(**json.loads(sys.argv[1]), measure=True).observed_peak_bytes)"
)


@pytest.mark.parametrize("name", LIMITS)
def test_the_observed_peak_is_within_the_limit(name):
    mib, values = LIMITS[name]
    limit_bytes = (mib + os.cpu_count()) * MIB
    asked = json.dumps({"config": name, "overrides": values, "memory_limit": limit_bytes})
    words = [sys.executable, "-c", MEASURE, asked]
    result = subprocess.run(words, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert limit_bytes / 3 < int(result.stdout.split()[-1]) <= limit_bytes
