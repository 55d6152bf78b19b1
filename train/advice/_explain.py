"""What the peak of a planned run is made of."""

import dataclasses

from train.common._console import status
from train.memory._slots import device_bytes
from train.planning._planning import Planning
from train.reports._findings import Breakdown, Peak
from train.reports._report import Report

_LISTED_BUFFERS = 20


def explained(planning: Planning, report: Report, reader_bytes: int) -> Report:
    """If the peak is in saving, which has no buffers, those of the largest program are listed."""
    with status("Listing the buffers") as show:
        attempt = planning.attempt(report.layout, reader_bytes, show)
        worst = report.worst
        listed = max(
            (program for program in report.programs if program.name in attempt.programs),
            key=lambda program: program.peak_bytes,
        )
        buffers = attempt.planner.buffers(attempt.programs[listed.name], listed.levers)

    def share(kind: str, room: int) -> int:
        found = sum(buffer.size_bytes for buffer in buffers if buffer.kind == kind)
        return max(0, min(found, room)) if listed is worst else 0

    weights = device_bytes(attempt.placed.variable_slots())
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
