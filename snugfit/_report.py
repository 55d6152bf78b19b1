"""`snugfit.Report`."""

import dataclasses
import json

from snugfit import _report_page, _report_text
from snugfit._report_figures import Figures

_FORMAT_VERSION = 1


class Report(Figures):
    """The memory of one function with one signature, from `.report(*args)` or `snugfit.plan`.

    It prints as a table, and a notebook shows it as a page. Each figure is worked out when it is
    first read, which may compile: printing compiles the unplanned function, which no call does.
    Where the function does not fit, the figures are those of its smallest plan.
    """

    def to_json(self) -> str:
        """The whole report as JSON text, with a `format_version`."""
        figures = ["name", "fits", "limit_bytes", "peak_bytes", "unplanned_peak_bytes", "min_bytes"]
        figures += ["device", "devices", "compiled_only", "host_bytes", "slowdown"]
        details = ("parts", "arguments", "buffers", "obstacles", "advice")
        curves = ("live_bytes", "unplanned_live_bytes")
        values = {name: getattr(self, name) for name in (*figures, *details, *curves)}
        plan = json.loads(self.plan.to_json())
        whole = {"format_version": _FORMAT_VERSION, **values, "plan": plan}
        return json.dumps(whole, indent=2, default=dataclasses.asdict)

    def to_html(self) -> str:
        """A page that needs no other file, with a plot of the live memory before and after."""
        return _report_page.page_of(self).to_html()

    def _repr_html_(self) -> str:
        return _report_page.page_of(self)._repr_html_()

    def __str__(self) -> str:
        return _report_text.text(self)

    def __repr__(self) -> str:
        return f"<Report of {self.name}: fits={self.fits}, limit_bytes={self.limit_bytes}>"
