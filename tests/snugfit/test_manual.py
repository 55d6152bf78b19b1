"""The examples of the library's manual run."""

import re
from pathlib import Path

from tests.snugfit.passes.support import assert_agree

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "library.md").read_text()


def test_the_examples_run(capsys):
    examples = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(compile("\n".join(examples), "example.py", "exec"), {})
    assert re.match(r"sgd fits: \d+ MiB of 64 MiB", capsys.readouterr().out)


def test_each_lever_equals_the_code_that_explains_it():
    setup, *pairs = re.findall(r"```python\n(.*?)```", (DOCS / "levers.md").read_text(), re.DOTALL)
    exec(setup, names := {})
    assert len(pairs) == 6
    for pair in pairs:
        exec(pair, names)
        assert_agree(*(names[form](names["x"], names["w"]) for form in ("planned", "written")))


def test_the_first_page_fits_a_function_that_would_not_fit():
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "index.md").read_text(), re.DOTALL)
    exec(example.rpartition("print")[0], names := {})
    report = names["closeness"].report(names["points"])
    assert report.peak_bytes <= report.limit_bytes < 2**30 <= report.unplanned_peak_bytes
