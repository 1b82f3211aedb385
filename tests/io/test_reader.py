import gzip
import io
import subprocess
import sys
import tarfile

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from scipy import sparse
from scipy.io import mmwrite

import protrait as pt
from protrait.data.counts import CountMatrix

COUNTS = np.random.default_rng(0).poisson(1.0, (4, 5))
BARCODES = [f"AAACCTGA{base}-1" for base in "ACGT"]
IDS = ["ENSG1", "ENSG2", "ENSG3", "chr1:5-90", "chr2:100000-100500"]
NAMES = ["ACTB", "TBCE", "TBCE", *IDS[3:]]
KINDS = ["Gene Expression"] * 3 + ["Peaks"] * 2
FEATURES = "".join("\t".join(row) + "\n" for row in zip(IDS, NAMES, KINDS, strict=True))


def assert_holds(adata, counts, names):
    assert (list(adata.obs_names), list(adata.var_names)) == (BARCODES, names)
    assert adata.X.format == "csr" and adata.X.dtype == np.float32
    np.testing.assert_array_equal(adata.X.toarray(), counts)


def assert_multiome(mdata):
    assert list(mdata.mod) == ["rna", "atac"]
    assert_holds(mdata["rna"], COUNTS[:, :3], ["ACTB", "TBCE", "TBCE-1"])
    assert_holds(mdata["atac"], COUNTS[:, 3:], IDS[3:])
    assert list(mdata["rna"].var["gene_ids"]) == IDS[:3]


def write_h5_group(path, group, counts, barcodes=BARCODES, **strings):
    by_cell = sparse.csr_matrix(counts)
    with h5py.File(path, "a") as file:
        for part in ("data", "indices", "indptr"):
            file[f"{group}/{part}"] = getattr(by_cell, part)
        file[f"{group}/shape"] = counts.shape[::-1]
        for key, values in {"barcodes": barcodes, **strings}.items():
            file[f"{group}/{key.replace('__', '/')}"] = np.array(values, dtype="S")
    return path


def write_folder(folder, counts, lists, *, prefix="", packed=False):
    folder.mkdir(parents=True, exist_ok=True)
    matrix = io.BytesIO()
    mmwrite(matrix, sparse.coo_matrix(counts.T))
    files = {"matrix.mtx": matrix.getvalue().decode(), "barcodes.tsv": "\n".join(BARCODES), **lists}
    for name, text in files.items():
        content = gzip.compress(text.encode()) if packed else text.encode()
        (folder / f"{prefix}{name}{'.gz' * packed}").write_bytes(content)
    return folder


def test_10x_h5_multiome_keeps_its_peaks(tmp_path):
    features = {"features__id": IDS, "features__name": NAMES, "features__feature_type": KINDS}
    mdata = pt.read(write_h5_group(tmp_path / "a.h5", "matrix", COUNTS, **features))
    assert_multiome(mdata)
    mdata.write(tmp_path / "a.h5mu")
    assert_multiome(pt.read(tmp_path / "a.h5mu"))


def test_old_10x_h5_with_several_genomes(tmp_path):
    path = tmp_path / "a.h5"
    write_h5_group(path, "hg19", COUNTS[:, :2], genes=["1", "2"], gene_names=["A", "B"])
    write_h5_group(path, "mm10", COUNTS[:, 2:], genes=["3", "4", "5"], gene_names=["c", "d", "e"])
    assert_holds(pt.read(path), COUNTS, list("ABcde"))
    with pytest.raises(ValueError, match="no genome 'hg38'"):
        pt.read(path, genome="hg38")
    write_h5_group(path, "rn6", COUNTS[:1, :1], BARCODES[:1], genes=["6"], gene_names=["f"])
    with pytest.raises(ValueError, match="different cells; pass `genome=`"):
        pt.read(path)
    assert_holds(pt.read(path, genome="mm10"), COUNTS[:, 2:], list("cde"))


def test_damaged_hdf5_is_explained(tmp_path):
    path = write_h5_group(tmp_path / "a.h5", "hg19", COUNTS, genes=IDS, gene_names=IDS)
    with h5py.File(path, "a") as file:
        file["hg19/indices"][0] = 99
    with pytest.raises(ValueError, match="damaged"):
        pt.read(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match="Is it whole"):
        pt.read(path)


def test_mtx_multiome_as_folder_parent_file_and_archive(tmp_path):
    folder = write_folder(tmp_path / "outs/filtered", COUNTS, {"features.tsv": FEATURES}, packed=True)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(folder, "../../filtered")
    for path in (folder, folder.parent, folder / "matrix.mtx.gz", tmp_path / "a.tar.gz"):
        assert_multiome(pt.read(path))


@pytest.mark.parametrize(
    "lists",
    [
        {"peaks.bed": "chr1\t5\t90\nchr2\t100000\t100500\n"},
        {"peaks.bed": "\ufefftrack name=x\r\n# peaks\r\nchr1 5 90 a\r\n\r\nchr2 1e+05 100500 b"},
        {"peaks.bed": "chrom,start,end\nchr1,5,90\nchr2,100000,100500\n"},
        {"peaks.bed": '"seqnames" "start" "end"\n"1" "chr1" 5 90\n"2" "chr2" 1e+05 100500\n'},
        {"peaks.bed": "Peaks of run 3\n,0,1,2\n0,chr1,5,90\n1,chr2,100000.0,100500.0\n"},
        {"features.tsv": "chr1\t5\t90\nchr2\t100000\t100500\n"},
        {"features.tsv": "chr1:5-90\nchr2:100000-100500\n"},
    ],
)
def test_mtx_atac(lists, tmp_path):
    adata = pt.read(write_folder(tmp_path, COUNTS[:, 3:], lists))
    assert_holds(adata, COUNTS[:, 3:], IDS[3:])
    assert set(adata.var["feature_types"]) == {"Peaks"}


@pytest.mark.parametrize(
    "save",
    [
        lambda names: "\n".join(names),
        lambda names: '"x"\n' + "".join(f'"{n}" "{name}"\n' for n, name in enumerate(names, 1)),
        lambda names: '"","x"\n' + "".join(f'"{n}","{name}"\n' for n, name in enumerate(names, 1)),
        lambda names: pd.Series(names).to_csv(),
        lambda names: pd.Series(names).to_csv(sep="\t", header=False),
    ],
)
def test_lists_as_r_and_pandas_write_them(save, tmp_path):
    cells, genes = [f"day 1|{name}" for name in BARCODES], ["A1BG|1", "CD3 protein", "C", "D", "E"]
    (write_folder(tmp_path, COUNTS, {"genes.tsv": save(genes)}) / "barcodes.tsv").write_text(save(cells))
    adata = pt.read(tmp_path)
    assert list(adata.obs_names) == cells and list(adata.var_names) == genes


def test_names_that_look_like_headers_stay(tmp_path):
    write_folder(tmp_path, COUNTS[:, 3:], {"peaks.bed": "X\t5\t90\nX\t200\t300\n"})
    (tmp_path / "barcodes.tsv").write_text("0\n1\n2\n3\n")
    adata = pt.read(tmp_path)
    assert list(adata.obs_names) == list("0123") and list(adata.var_names) == ["X:5-90", "X:200-300"]


def test_genes_and_peaks_in_one_plain_list_are_parted(tmp_path):
    mdata = pt.read(
        write_folder(tmp_path, COUNTS, {"features.tsv": "\n".join(["A", "orf_1_2", "C", *IDS[3:]])})
    )
    assert list(mdata["rna"].var_names) == ["A", "orf_1_2", "C"] and list(mdata["atac"].var_names) == IDS[3:]


def test_a_gene_s_interval_is_written_in_plain_numbers(tmp_path):
    features = "ENSG1\tA\tGene Expression\tchr1\t1e+05\t100500.0\nENSG2\tB\tGene Expression\t\t-1\t-1\n"
    adata = pt.read(write_folder(tmp_path, COUNTS[:, :2], {"features.tsv": features}))
    assert list(adata.var["interval"]) == ["chr1:100000-100500", "NA"]


def test_mtx_values_are_never_cut_short(tmp_path):
    matrix = write_folder(tmp_path, COUNTS, {"genes.tsv": "\n".join("ABCDE")}) / "matrix.mtx"
    head = "\ufeff%%MatrixMarket matrix coordinate integer general\n%a,b\n5 4 2\n1 1 1e+05\n"
    matrix.write_text(head + "2 1 2.5 ", "utf-8")
    assert pt.read(tmp_path).X.data.tolist() == [100_000, 2.5]
    for value in "2,5", "2\0\0":
        matrix.write_text(f"{head}2 1 {value}", "utf-8")
        with pytest.raises(ValueError, match=r"2 1 2.*more than plain numbers"):
            pt.read(tmp_path)


def test_geo_prefixes_pair_the_right_files(tmp_path):
    write_folder(tmp_path, COUNTS[:, :2], {"genes.tsv": "1\tA\n2\tB\n"}, prefix="GSM1_")
    write_folder(tmp_path, COUNTS[:, 2:4], {"genes.tsv": "gene_id\tname\n3\tC\n4\tD\n"}, prefix="GSM2_")
    assert_holds(pt.read(tmp_path / "GSM2_matrix.mtx"), COUNTS[:, 2:4], ["C", "D"])
    with pytest.raises(ValueError, match="2 matrices"):
        pt.read(tmp_path)


def test_incomplete_folders_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no matrix\.mtx"):
        pt.read(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"peaks\.bed beside it"):
        pt.read(write_folder(tmp_path, COUNTS, {}))
    with pytest.raises(ValueError, match="5 x 4, but 1 features and 4 barcodes"):
        pt.read(write_folder(tmp_path, COUNTS, {"genes.tsv": "1\tA\n"}))
    matrix = write_folder(tmp_path, COUNTS, {"features.tsv": FEATURES}) / "matrix.mtx"
    matrix.write_bytes(matrix.read_bytes()[:-12])
    with pytest.raises(ValueError, match="Matrix Market"):
        pt.read(tmp_path)


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr", "m.h5mu", "m.zarr"])
def test_scverse_stores(name, backed, tmp_path):
    adata = ad.AnnData(sparse.csr_matrix(COUNTS), pd.DataFrame({"depth": COUNTS.sum(axis=1)}, index=BARCODES))
    adata.layers.update(dense=2 * COUNTS, by_column=sparse.csc_matrix(3 * COUNTS))
    adata.obsm["X_pca"], adata.uns["note"], adata.raw = COUNTS[:, :2], "kept", adata.copy()
    data = adata
    if name.startswith("m"):
        data = MuData(
            {
                "rna": adata,
                "atac": ad.AnnData(COUNTS[:2], pd.DataFrame(index=BARCODES[:2]), {"var_names": IDS}),
            }
        )
        data.obs["donor"] = [1, 1, 2, 2]
    (data.write_zarr if name.endswith("zarr") else data.write)(tmp_path / name)

    loaded = pt.read(tmp_path / name, backed=backed)
    if name.startswith("m"):
        assert list(loaded.mod) == ["rna", "atac"] and list(loaded.obs["donor"]) == [1, 1, 2, 2]
        loaded = loaded["rna"]
    for factor, matrix in enumerate([loaded.X, loaded.layers["dense"], loaded.layers["by_column"]], 1):
        assert (isinstance(matrix, np.ndarray) or sparse.issparse(matrix)) != backed
        np.testing.assert_array_equal(CountMatrix(matrix).read(0, 4).counts.toarray(), factor * COUNTS)
    assert loaded.uns["note"] == "kept" and loaded.raw.shape == (4, 5)
    np.testing.assert_array_equal(loaded.obsm["X_pca"], COUNTS[:, :2])
    np.testing.assert_array_equal(loaded[[3, 1]].to_memory().X.toarray(), COUNTS[[3, 1]])


def test_an_early_h5mu_file_whose_modalities_state_no_encoding(tmp_path):
    adata = ad.AnnData(sparse.csr_matrix(COUNTS, dtype=np.float32), pd.DataFrame(index=BARCODES))
    MuData({"rna": adata}).write(path := tmp_path / "m.h5mu")
    with h5py.File(path, "a") as file:
        file["mod/rna"].attrs.clear()
    assert_holds(pt.read(path)["rna"], COUNTS, list("01234"))


def test_other_formats_and_misplaced_options_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        pt.read(tmp_path / "absent.h5ad")
    (tmp_path / "seurat.RDS").touch()
    with pytest.raises(ValueError, match="export it from R"):
        pt.read(tmp_path / "seurat.RDS")
    with pytest.raises(ValueError, match="`backed=True` is for h5ad"):
        pt.read(tmp_path, backed=True)


def test_reading_and_analysis_load_no_heavy_library():
    code = "import sys, protrait as pt; pt.read, pt.pp, pt.tl, pt.pl; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "scvi", "umap", "pynndescent", "pydeseq2"} & set(loaded.split())
