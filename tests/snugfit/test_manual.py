"""The examples of the library's manual run, and it names the whole public API."""

import inspect
import re
from pathlib import Path

import snugfit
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


def test_every_public_name_is_described():
    functions = snugfit.jit, snugfit.plan, snugfit.configure_process
    keywords = [name for f in functions for name in inspect.signature(f).parameters]
    figures = [name for name in dir(snugfit.Report) if not name.startswith("_")]
    names = {*snugfit.__all__, *keywords, *figures} - {"fun", "functions"}
    assert [name for name in names if not re.search(rf"`(snugfit\.)?{name}\b", PAGE)] == []
