"""What all pages share: escaping, the look of their plots, and plots that need no second file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

PLOT_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}
_PAGES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True
)


def template(name: str) -> jinja2.Template:
    return _PAGES.get_template(f"{name}.html")


def svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg")
    return text.getvalue()


def data_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg(figure).encode()).decode()}"
