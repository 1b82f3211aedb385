"""The report: one HTML file that needs no other file, no network and no script."""

import math
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from importlib.resources import files
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, StrictUndefined

if TYPE_CHECKING:
    import pandas as pd

_DPI, _CSS_DPI = 150, 96


@dataclass
class Section:
    """Paragraphs, tables and figures under one heading. All text is escaped when the page is written."""

    title: str
    figure_folder: Path
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def text(self, text: str) -> None:
        """Add a paragraph."""
        self.blocks.append({"kind": "text", "text": text})

    def table(self, title: str, caption: str, table: "pd.DataFrame") -> None:
        """Add a table, without its index."""
        self.blocks.append(
            {
                "kind": "table",
                "title": title,
                "caption": caption,
                "columns": [(name, table[name].dtype.kind in "iuf") for name in table],
                "rows": [list(map(_shown, row)) for row in table.itertuples(index=False)],
            }
        )

    def figure(self, name: str, title: str, caption: str, draw: Callable[[], Any]) -> None:
        """Add the figure whose Axes `draw` returns, and save it as a PNG file too."""
        import matplotlib.pyplot as plt

        # The user's own choice of backend may need a screen.
        plt.switch_backend("agg")
        axes = draw()
        figure = (axes[0] if isinstance(axes, list) else axes).figure
        self.figure_folder.mkdir(exist_ok=True)
        path = self.figure_folder / f"{name}.png"
        figure.savefig(path, dpi=_DPI, bbox_inches="tight")
        plt.close(figure)
        self.blocks.append(
            {
                "kind": "figure",
                "title": title,
                "caption": caption,
                "png": b64encode(path.read_bytes()).decode(),
                "width": round(figure.get_figwidth() * _CSS_DPI),
            }
        )


@dataclass
class Report:
    """Sections, followed by the run's settings and versions."""

    title: str
    figure_folder: Path
    sections: list[Section] = field(default_factory=list)

    def section(self, title: str, *, first: bool = False) -> Section:
        """Add a section and return it."""
        section = Section(title, self.figure_folder)
        self.sections.insert(0 if first else len(self.sections), section)
        return section

    def write(
        self, path: Path, *, warnings: list[str], settings: Mapping[str, Any], versions: Mapping[str, str]
    ) -> None:
        """Write the page."""
        environment = Environment(
            autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        template = environment.from_string(
            files(__package__).joinpath("report.html.jinja").read_text("utf-8")
        )
        page = template.render(
            report=self,
            date=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
            warnings=warnings,
            settings={name.replace("_", "-"): value for name, value in settings.items() if value is not None},
            versions=versions,
        )
        path.write_text(page, encoding="utf-8", errors="replace")


def _shown(value: Any) -> str:
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        number = float(value)
        return "" if math.isnan(number) else f"{number:.1e}" if 0 < abs(number) < 0.0005 else f"{number:,.3f}"
    return "" if value is None else str(value)
