"""What a program around `snugfit.plan` needs to report on its plans, as the trainer does."""

from snugfit._report_page import Page
from snugfit._time_limit import time_limit

__all__ = ["Page", "time_limit"]
