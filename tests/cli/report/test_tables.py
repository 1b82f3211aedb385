import csv

import pandas as pd

from protrait.cli.report.tables import write_table


def test_formulas_become_text_and_nothing_else_changes(tmp_path):
    formulas, harmless = ["=1+1", " =A1", "+A1", "-A1", "@SUM(A1)", "\t=A1"], ["-", "-1", "CD4+", 'a,"b";=c']
    names = formulas + harmless
    table = pd.DataFrame({"=name": names, "group": pd.Categorical(names), "effect": -1.5})
    write_table(table, tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "group", "effect"]
    assert rows == [[text, text, "-1.5"] for text in [f"'{name}" for name in formulas] + harmless]
    assert list(table["=name"]) == names
