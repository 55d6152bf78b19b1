"""The manual's example runs, and its table of keys is whole."""

import inspect
import json
import re

import pytest

import snugfit.machine
import snugfit.reports
import train
import train.data
from tests.support import ROOT, read_lines, run_command
from train.common._sizes import MIB
from train.task._config import config_values
from train.task._config_files import load_config


def test_the_example_task_learns_under_a_limit_that_it_would_exceed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs/tasks.md").read_text(), re.DOTALL)[1]
    assert len(source.splitlines()) < 60
    (tmp_path / "product.py").write_text(source)
    assert train.plan("product.py", memory_limit="100MiB").unplanned_peak_bytes > 100 * MIB
    result = run_command("--config=product.py", "--memory_limit=100MiB")
    assert result.returncode == 0, result.stderr
    (workdir,) = (tmp_path / "runs").glob("product-*")
    assert json.loads((workdir / "summary.json").read_text())["observed_peak_bytes"] <= 100 * MIB
    losses = [row["loss"] for row in read_lines(workdir / "metrics.jsonl")]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("name", ["capsnet", "captioning", "pix2pix", "rnnsearch", "transformer"])
def test_every_config_key_is_described(name):
    own = "translation" if name in ("rnnsearch", "transformer") else name
    manual = "".join(
        (ROOT / "docs" / f"{page}.md").read_text() for page in ("commands", "data", own)
    )
    assert [key for key in config_values(load_config(name)) if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("module", [snugfit, snugfit.machine, snugfit.reports, train, train.data])
def test_every_public_name_has_a_docstring_for_the_api_reference(module):
    named = {name: getattr(module, name) for name in module.__all__}
    texts = {n: x.__doc__ for n, x in named.items() if inspect.isclass(x) or inspect.isroutine(x)}
    own = {name: text for name, text in texts.items() if text and not text.startswith(f"{name}(")}
    assert [name for name in texts if name not in own] == []


@pytest.mark.parametrize("module", [snugfit, train])
def test_the_reference_pages_that_order_their_names_list_them_all(module):
    page = (ROOT / f"docs/api/{module.__name__}.md").read_text()
    assert set(module.__all__) <= set(re.findall(r"\w+", page))


def test_every_link_into_the_manual_leads_to_a_page_and_a_heading():
    """MkDocs checks the links within the manual."""

    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)}

    broken = []
    for page in ROOT.glob("*.md"):
        for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            goal = page.parent / name if name else page
            if not goal.exists() or anchor not in anchors(goal):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
