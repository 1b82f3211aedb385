import gzip

import numpy as np
import pandas as pd
import pytest

import protrait as pt
from protrait.io import table
from protrait.io.orientation import cell_axis

COUNTS = pd.DataFrame(
    [
        [1520, 3, 0, 12, 7],
        [0, 0, 5, 1, 0],
        [22, 12045, 1, 0, 3],
        [0, 0, 0, 0, 0],
        [9, 8, 7, 0, 1],
        [0, 1, 0, 0, 4],
    ],
    index=["ACTB", "CD3E", "nan", "NA", "RPL13", "1-Mar"],
    columns=[f"AAACCTGA{end}-1" for end in ("AA", "AC", "AG", "AT", "CA")],
)
CSV = COUNTS.to_csv(index_label="gene", lineterminator="\n")


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "counts.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return pt.read(path, **options)

    return write_and_read


def assert_counts(adata, expected=COUNTS):
    assert adata.X.format == "csr" and adata.X.dtype == np.float32
    assert (list(adata.obs_names), list(adata.var_names)) == (list(expected.columns), list(expected.index))
    np.testing.assert_array_equal(adata.X.toarray(), expected.T)


FORMS = {
    "plain": CSV,
    "cells as rows": COUNTS.T.to_csv(),
    "tabs": CSV.replace(",", "\t"),
    "semicolons": CSV.replace(",", ";"),
    "aligned with spaces": COUNTS.to_string(),
    "spaces after commas": CSV.replace(",", ", "),
    "gzip": gzip.compress(CSV.encode()),
    "BOM and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "R's short header": COUNTS.to_csv(index_label=False, quoting=2),
    "R's write.table": COUNTS.to_csv(index_label=False, quoting=2, sep=" "),
    "all quoted": COUNTS.to_csv(quoting=1),
    "floats": COUNTS.astype(float).to_csv(),
    "decimal commas": COUNTS.astype(float).to_csv(sep=";", decimal=","),
    "titles": "UMI counts, donor 2,,,,,\n# made on day 3; run 7\nCells,5\n\n" + CSV,
    "blank rows": CSV.replace("\n", "\n\n,,,,,\n"),
    "trailing separators": CSV.replace("\n", ",,\n"),
    "starts in column B": "".join(f",{line}\n" for line in CSV.splitlines()),
    "row numbers": COUNTS.rename_axis("gene").reset_index().to_csv(),
    "names last": COUNTS.assign(gene=COUNTS.index).to_csv(index=False),
    "names last, with no heading": COUNTS.assign(**{"": COUNTS.index}).to_csv(index=False),
    "footnote": CSV + "Source: our own run\n",
    "totals": pd.concat([COUNTS, COUNTS.sum().to_frame("Total").T])
    .assign(Sum=lambda t: t.sum(axis=1))
    .to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_matrix(form, read):
    assert_counts(read(FORMS[form]))


@pytest.mark.parametrize("seed", range(5))
def test_random_tables_round_trip_across_blocks(seed, read, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ENTRIES", 300)
    rng = np.random.default_rng(seed)
    values = rng.poisson(0.7, rng.integers(2, 150, 2)).astype(np.float32)
    values[-1] += 0.25
    expected = pd.DataFrame(values).rename(index='ENSG{:011}, "x"'.format, columns="well {}".format)
    separator = ",;\t"[seed % 3]
    assert_counts(read(expected.to_csv(sep=separator, decimal="," if seed == 1 else ".")), expected)


def test_a_wide_quoted_header_with_a_space_in_one_name(read):
    genes = ["my gene"] + [f"ENSG{i:030}" for i in range(4_000)]
    expected = pd.DataFrame(np.ones((len(genes), 2), int), genes, ["a", "b"])
    assert_counts(read(expected.T.to_csv(quoting=2)), expected)


def test_annotation_columns_are_kept_and_not_counted(read):
    notes = pd.DataFrame({"Chr": 1, "Start": 5, "End": 90, "Strand": "+", "Length": 85}, index=COUNTS.index)
    adata = read("# Program:featureCounts\n" + notes.join(COUNTS).to_csv(sep="\t", index_label="Geneid"))
    assert_counts(adata)
    assert list(adata.var) == list(notes)
    adata = read(COUNTS.T.assign(cell_type=["T", "T", "B, naive", "B", "T"]).to_csv())
    assert_counts(adata)
    assert adata.obs["cell_type"].iloc[2] == "B, naive"


def test_coordinate_columns_name_the_peaks(read):
    adata = read("chrom\tstart\tend\ta\tb\nchr1\t5\t90\t0\t2\nchr1\t200\t700\t1\t0\n")
    assert adata.to_df().to_dict() == {"chr1:5-90": {"a": 0, "b": 2}, "chr1:200-700": {"a": 1, "b": 0}}


def test_coordinates_as_r_and_spreadsheets_write_them(read):
    text = "chrom,start,end,a,b\nchr1,1e+05,100500.0,0,2\nchr2,5,90,1,0\nTotal,100005,100590,1,2\n"
    assert list(read(text).var_names) == ["chr1:100000-100500", "chr2:5-90"]


def test_numbers_as_names(read):
    numbered = pd.DataFrame(COUNTS.to_numpy())
    assert_counts(read(numbered.to_csv(), cells="columns"), numbered.rename(index=str, columns=str))
    entrez = COUNTS.set_axis([60, 916, 2597, 1, 6137, 7])
    assert_counts(read(entrez.to_csv(index_label="Gene ID")), entrez.rename(index=str))
    assert_counts(read(COUNTS.to_csv(index=False)), COUNTS.set_axis(list("012345")))


def test_names_that_do_not_tell_need_cells(read):
    text = ",a,b,c\nx,1,2,3\ny,4,5,6\n"
    with pytest.raises(ValueError, match='cells="rows"'):
        read(text)
    assert read(text, cells="rows").X.toarray().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert read(text, cells="columns").X.toarray().tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        (["Actb", "Foo", "Bar"], ["s1", "s2"], "columns"),
        (["p1_1_12", "p1_2_12"], ["chr1-5-90", "chr2-5-90"], "rows"),
        (["cell_1", "cell_2"], ["x", "y"], "rows"),
        (["p1_1_12", "p1_2_12"], ["x", "y"], None),
        (["ACTB", "GAPDH"], ["ACTB", "GAPDH"], None),
    ],
)
def test_orientation(rows, columns, expected):
    assert cell_axis(rows, columns) == expected


@pytest.mark.parametrize(("separator", "mark", "decimal"), [("\t", ",", "."), (";", ".", ",")])
def test_a_mark_that_could_be_thousands_is_never_guessed(separator, mark, decimal, read):
    text = CSV.replace(",", separator).replace("1520", f"1{mark}520")
    with pytest.raises(ValueError, match=rf"line 2 has '1\{mark}520'.*decimal="):
        read(text)
    assert_counts(read(text, decimal=decimal))
    assert read(text, decimal=mark).X[0, 0] == pytest.approx(1.52)
    assert read(text.replace("12045", f"1{mark}200{mark}045")).X[0, 0] == 1520


@pytest.mark.filterwarnings("error")
def test_a_point_that_could_mark_thousands_is_pointed_out(read):
    text = CSV.replace(",", "\t").replace("1520", "1.520")
    with pytest.warns(UserWarning, match=r'1\.520 .* as a fraction.*decimal=","'):
        assert read(text).X[0, 0] == pytest.approx(1.52)
    assert_counts(read(text, decimal=","))
    assert read(text.replace("12045", "0.125")).X[0, 0] == pytest.approx(1.52)


def test_a_fraction_that_a_later_block_shows_to_be_thousands_is_refused(read, monkeypatch):
    monkeypatch.setattr(table, "CHUNK_ENTRIES", 1)
    text = CSV.replace(",", "\t").replace("1520", "1.520").replace("12045", "1.200.045")
    with pytest.raises(ValueError, match=r'1\.520 to be thousands; pass `decimal=","`'):
        read(text)
    assert_counts(read(text, decimal=","), COUNTS.replace(12045, 1200045))


def test_missing_values_stay_missing(read):
    with pytest.warns(UserWarning, match="2 values .* NaN"):
        adata = read(CSV.replace("1520", "NA").replace(",4\n", ",\n"))
    assert np.argwhere(np.isnan(adata.X.toarray())).tolist() == [[0, 0], [4, 5]]


def test_large_counts_stay_exact(read):
    assert read(CSV.replace("1520", "16777217")).X.toarray().tolist()[0][0] == 16777217


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV[:-5], "line 7.* has 4 fields where the table has 6"),
        (CSV.replace("RPL13", "RPL13,L13"), "line 6.* has 7 fields"),
        (CSV.replace("12045", "#DIV/0!"), "line 4 has '#DIV/0!' under 'AAACCTGAAC-1'"),
        (CSV.partition("\n")[2], "no header"),
        (CSV.replace("\n", "\ntype,T,T,B,B,T\n", 1), "lines 1 and 2 could each be the header"),
        (CSV + "Total,1,1,1,1,1\n", "not the sum"),
        (CSV.partition("\n")[0], "no rows of numbers"),
        ("", "no rows of numbers"),
        (CSV.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(CSV.encode())[:-20], "cut short"),
    ],
    ids=range(10),
)
def test_broken_tables_are_explained(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content)
