"""Whatever is done to a file, its reader returns or raises an error of ours that names the file."""

import gzip

import h5py
import numpy as np
import pytest
from anndata import AnnData
from scipy import sparse

import protrait as pt
from protrait.genome.reference import Genome
from protrait.io.motif_files import read_motifs
from protrait.io.variants import read_variants

pytestmark = pytest.mark.filterwarnings("ignore")

ROUNDS = 60
FOLDER = {
    "matrix.mtx": "%%MatrixMarket matrix coordinate integer general\n%\n3 2 3\n1 1 3\n3 2 12\n2 2 1\n",
    "barcodes.tsv": "AAACCTGA-1\nAAACGGGT-1\n",
    "features.tsv": "ENSG1\tA\tGene Expression\nENSG2\tB\tGene Expression\nchr1:5-90\tchr1:5-90\tPeaks\n",
    "peaks.bed": "chr1\t5\t90\nchr1\t200\t300\nchr2\t1000\t1500\n",
}
TEXTS = {
    **FOLDER,
    "counts.csv": 'gene,AAACCTGA-1,AAACGGGT-1,"TTTCGGGT-1"\nACTB,1,0,22\nGAPDH,0,3.5,4\n"CD3E",5,6,0\n',
    "counts.txt": "AAACCTGA;AAACGGGT\nACTB;1,5;0\nGAPDH;0;3\nTotal;1,5;3\n",
    "genome.fa": ">chr1 first\nACGTAC\nacgtNN\nAC\n>chr2\nTTTTGG\nCC\n",
    "motifs.meme": "MOTIF a b\nletter-probability matrix: alength= 4 w= 2\n1 0 0 0\n.5 .5 0 0\n",
    "motifs.jaspar": ">MA1.1 A\nA [ 1 0 3 ]\nC [ 2 9 0 ]\nG [ 3 0 6 ]\nT [ 3 0 0 ]\n",
    "motifs.homer": ">AC\tname\t5.1\n0.7\t0.1\t0.1\t0.1\n0.1\t0.7\t0.1\t0.1\n",
    "variants.vcf": "##VCF\n#CHROM\tPOS\tID\tREF\tALT\nchr1\t5\trs1\tA\tG,T\nchr2\t1200\t.\tCT\tC\n",
    "variants.csv": 'chrom,pos,ref,alt\nchr1,5,A,"G,T"\nchr2,1e+05,CT,C\n',
}
JUNK = [*b'"\t\n\r ,;.->#%0e\x00\xff', b"\n\n", b"NA", b"9" * 25, b"1e999", "²".encode(), b"9" * 5000, b'""']


def damaged(content, rng):
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 4, 15, len(content)])
        junk = JUNK[rng.integers(len(JUNK))]
        options = [b"", bytes([junk]) if isinstance(junk, int) else junk, 2 * content[start:stop]]
        content = content[:start] + options[rng.integers(3)] + content[stop:]
    return content


def read_genome(path):
    with Genome(path) as genome:
        genome.fetch(list(genome.lengths), [0] * len(genome.lengths), 20)


def assert_read_or_explained(reader, path, content):
    path.write_bytes(content)
    try:
        reader(path)
    except Exception as error:
        assert type(error) in (ValueError, MemoryError) and str(path.parent) in str(error), (content, error)


@pytest.mark.parametrize("name", TEXTS)
def test_damaged_text(name, tmp_path):
    readers = {"counts": pt.read, "genome": read_genome, "motifs": read_motifs, "variants": read_variants}
    reader = readers.get(name.partition(".")[0], lambda path: pt.read(path.parent))
    for other in FOLDER.keys() - {"features.tsv" if name == "peaks.bed" else "peaks.bed"}:
        (tmp_path / other).write_text(FOLDER[other])
    rng, content = np.random.default_rng(0), TEXTS[name].encode()
    (tmp_path / name).write_bytes(content)
    reader(tmp_path / name)
    for turn in range(ROUNDS):
        original = gzip.compress(content, mtime=0) if turn % 8 == 0 else content
        assert_read_or_explained(reader, tmp_path / name, damaged(original, rng))


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize("part", ["X/indptr", "X/indices", "X/data", "obs/_index", "var/_index"])
def test_an_h5ad_with_a_part_missing_is_refused(part, backed, tmp_path):
    AnnData(sparse.csr_matrix(np.eye(3))).write_h5ad(path := tmp_path / "broken.h5ad")
    assert pt.read(path).X.sum() == 3
    with h5py.File(path, "a") as file:
        del file[part]
    with pytest.raises(ValueError, match=r"broken\.h5ad is damaged or incomplete"):
        pt.read(path, backed=backed)
