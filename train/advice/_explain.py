"""What the peak of a planned run is made of."""

import dataclasses

from train.common._console import status
from train.reports._findings import Breakdown, Peak
from train.reports._report import Report

_LISTED_BUFFERS = 20


def explained(report: Report) -> Report:
    """If the peak is in saving, which has no buffers, those of the largest program are listed."""
    worst = report.worst
    compiled = [(program, program.report) for program in report.programs if program.report]
    listed, own = max(compiled, key=lambda pair: pair[0].peak_bytes)
    with status("Listing the buffers"):
        buffers = own.buffers

    def share(kind: str, room: int) -> int:
        found = sum(buffer.size_bytes for buffer in buffers if buffer.kind == kind)
        return max(0, min(found, room)) if listed is worst else 0

    weights = min(report.weight_bytes, worst.state_bytes)
    gradients = share("gradient", worst.temporary_bytes)
    activations = share("activation", worst.temporary_bytes - gradients)
    breakdown = Breakdown(
        weights=weights,
        optimizer=worst.state_bytes - weights,
        gradients=gradients,
        activations=activations,
        batch=worst.batch_bytes,
        other=worst.temporary_bytes - gradients - activations,
        allowance=worst.allowance_bytes,
    )
    peak = Peak(breakdown, listed.name, tuple(buffers[:_LISTED_BUFFERS]))
    return dataclasses.replace(report, peak=peak)
