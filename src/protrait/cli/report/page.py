"""The report: one HTML file that needs no other file, no network and no script."""

from base64 import b64encode
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from jinja2 import Environment, PackageLoader

# A table of the strongest results fits a screen; the CSV file beside it has them all.
ROWS_LISTED = 20
# Sharp on most screens, at a few hundred kilobytes a figure.
_DPI = 150


class Report:
    """Sections of paragraphs, tables and figures. All text is escaped."""

    def __init__(self, title: str, figure_folder: Path) -> None:
        self._title, self._figure_folder = title, figure_folder
        self._sections: list[tuple[str, list[dict[str, Any]]]] = []
        # The user's own choice of backend may need a screen.
        plt.switch_backend("agg")

    def section(self, title: str, *, first: bool = False) -> None:
        """Start a section, which takes all that is added until the next."""
        self._blocks: list[dict[str, Any]] = []
        self._sections.insert(0 if first else len(self._sections), (title, self._blocks))

    def text(self, text: str) -> None:
        """Add a paragraph."""
        self._blocks.append({"text": text})

    def table(self, title: str, caption: str, table: pd.DataFrame) -> None:
        """Add a table, without its index."""
        html = table.to_html(index=False, border=0, na_rep="", float_format=_number, escape=True)
        self._blocks.append({"title": title, "caption": caption, "table": html})

    def figure(self, name: str, title: str, caption: str, axes: Any) -> None:
        """Add the figure that holds these Axes, save it as a PNG file too, and close it."""
        figure = (axes[0] if isinstance(axes, list) else axes).figure
        self._figure_folder.mkdir(exist_ok=True)
        path = self._figure_folder / f"{name}.png"
        figure.savefig(path, dpi=_DPI, bbox_inches="tight")
        plt.close(figure)
        png = b64encode(path.read_bytes()).decode()
        self._blocks.append({"title": title, "caption": caption, "png": png, "inches": figure.get_figwidth()})

    def write(self, path: Path, warnings: list[str], record: Mapping[str, Any]) -> None:
        """Write the page, with the `settings` and `versions` of the run's record at its end."""
        loader, date = (
            PackageLoader("protrait.cli", "report"),
            f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        )
        template = Environment(loader=loader, autoescape=True).get_template("report.html.jinja")
        page = template.render(
            record, title=self._title, date=date, warnings=warnings, sections=self._sections
        )
        path.write_text(page, encoding="utf-8", errors="replace")


def _number(value: float) -> str:
    return f"{value:.1e}" if 0 < abs(value) < 0.0005 else f"{value:,.3f}"
