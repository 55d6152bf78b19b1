"""Name a memory limit, and a JAX function runs inside it with the same maths."""

from snugfit._errors import DoesNotFitError
from snugfit._function import Function
from snugfit._jit import jit
from snugfit._plan import Plan
from snugfit._planning import plan
from snugfit._process import configure_process
from snugfit._report import Report

__all__ = ["DoesNotFitError", "Function", "Plan", "Report", "configure_process", "jit", "plan"]
