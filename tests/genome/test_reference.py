import gzip
import os
import re
import struct

import numpy as np
import pytest
from Bio import bgzf

from protrait.genome.reference import Genome
from protrait.seq.alphabet import decode

RNG = np.random.default_rng(0)
CONTIGS = {
    name: "".join(RNG.choice(list("ACGTacgtN"), size))
    for name, size in {"chr2L": 150_003, "chrM": 120, "tiny": 7, "chr3": 9_000}.items()
}


def fasta_text(contigs=CONTIGS, width=60):
    return "".join(
        f">{name} a description\n" + "".join(f"{bases[i : i + width]}\n" for i in range(0, len(bases), width))
        for name, bases in contigs.items()
    )


def two_bit(contigs):
    """UCSC's format, with N blocks and no soft-masking."""
    offset = 16 + sum(5 + len(name) for name in contigs)
    index = body = b""
    for name, bases in contigs.items():
        index += bytes([len(name)]) + name.encode() + struct.pack("<I", offset + len(body))
        gaps = list(re.finditer("N+", bases))
        fields = [len(bases), len(gaps), *(gap.start() for gap in gaps), *(len(gap[0]) for gap in gaps), 0, 0]
        codes = np.array([max("TCAG".find(base), 0) for base in bases.upper() + "T" * (-len(bases) % 4)])
        body += struct.pack(f"<{len(fields)}I", *fields) + bytes(
            (codes.reshape(-1, 4) @ [64, 16, 4, 1]).tolist()
        )
    return struct.pack("<4I", 0x1A412743, 0, len(contigs), 0) + index + body


def write(path, content):
    content = content.encode() if isinstance(content, str) else content
    with bgzf.BgzfWriter(path) if path.suffix == ".gz" else path.open("wb") as file:
        file.write(content)
    return path


FORMS = {
    "plain.fa": fasta_text(),
    "crlf.fa": fasta_text().replace("\n", "\r\n"),
    "bom.fa": "\ufeff" + fasta_text(),
    "unwrapped.fa": fasta_text(width=10**6),
    "no_last_newline.fa": fasta_text().rstrip(),
    "blank_lines.fa": "\n" + fasta_text().replace(">", "\n>").replace("description\n", "\n\n") + "\n\n",
    "comments.fa": "# made today\n; by us\n" + fasta_text(),
    "trailing_spaces.fa": fasta_text().replace("\n", " \n"),
    "last_line_of_spaces.fa": fasta_text() + "   \n",
    "cr.fa": fasta_text().replace("\n", "\r"),
    "latin1.fa": fasta_text().replace("description", "d\xe9scription").encode("latin-1"),
    "bom.fa.gz": "\ufeff" + fasta_text(),
    "bgzf.fa.gz": fasta_text(),
    "packed.2bit": two_bit(CONTIGS),
}


@pytest.mark.parametrize("name", FORMS)
def test_windows_match_slices_of_the_padded_text(name, tmp_path):
    rng = np.random.default_rng(1)
    contigs = rng.choice([*CONTIGS, "absent"], 200)
    starts = [rng.integers(-100, len(CONTIGS.get(contig, "")) + 50) for contig in contigs]
    with Genome(write(tmp_path / name, FORMS[name])) as genome:
        assert genome.lengths == {contig: len(bases) for contig, bases in CONTIGS.items()}
        windows = genome.fetch(contigs, starts, 75)
        assert decode(genome.fetch(["chr2L"], [0], 150_003)[0]) == CONTIGS["chr2L"].upper()
    for contig, start, window in zip(contigs, starts, windows, strict=True):
        padded = "N" * 100 + CONTIGS.get(contig, "").upper() + "N" * 200
        assert decode(window) == padded[start + 100 : start + 175]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_genome_is_indexed_once_and_says_so(tmp_path, caplog):
    path = write(tmp_path / "g.fa.gz", fasta_text())
    with caplog.at_level("INFO", "protrait"):
        for _ in range(2):
            Genome(path).close()
    assert [message.split()[0] for message in caplog.messages] == ["Indexing"]


def test_aliases_resolve_unless_ambiguous(tmp_path):
    with Genome(write(tmp_path / "g.fa", ">chr2L\nA\n>MT\nCC\n>chr1\nG\n>1\nTTT\n")) as genome:
        assert [genome.resolve(name) for name in ("2L", "chrM", "1", "Chr1", "2R")] == [
            "chr2L",
            "MT",
            "1",
            None,
            None,
        ]
        assert genome.contig_lengths([1, 1, 7]).tolist() == [3, 3, 0]


def test_a_replaced_genome_with_the_same_size_and_date_gives_its_own_bases(tmp_path):
    path = tmp_path / "g.fa"
    (tmp_path / "g.fa.fai").write_text("a\t2\t3\t2\t3\n")
    for text, expected in [(">a\nAAAA\n>b\nCC\n", "CCN"), (">b\nGGG\n>a\nTTT\n", "GGG")]:
        write(tmp_path / "new", text).replace(path)
        os.utime(path, (1e9, 1e9))
        with Genome(path) as genome:
            assert decode(genome.fetch(["b"], [0], 3)[0]) == expected


@pytest.mark.filterwarnings("error")
def test_a_genome_dated_in_the_future_is_read_quietly(tmp_path):
    path = write(tmp_path / "g.fa.gz", ">a\nACGT\n")
    os.utime(path, (4e9, 4e9))
    with Genome(path) as genome:
        assert decode(genome.fetch(["a"], [1], 2)[0]) == "CG"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (">a\nACGT\nAC\nACGT\n", "Inconsistent line found in >a at line 3.*seqkit"),
        (">a\nAC\nACGT\n", "Inconsistent line"),
        (">a\nAC\n>a\nGT\n", 'Duplicate key "a"'),
        ("chr1\t1\t5\n", "start with '>'"),
        ("", "does not contain a valid sequence"),
        (gzip.compress(b">a\nACGT\n"), r"\| bgzip"),
        (two_bit(CONTIGS)[:30], "damaged"),
        (two_bit(CONTIGS)[:-900], "damaged"),
    ],
    ids=range(8),
)
def test_broken_genomes_are_explained(content, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        Genome(write(tmp_path / "g.fa", content))


def test_a_space_among_the_bases_is_never_read_as_one(tmp_path):
    path = write(tmp_path / "g.fa", ">a\nACGT\nACG \nACGT\n")
    with Genome(path) as genome, pytest.raises(ValueError, match="spaces or stray bytes"):
        genome.fetch(["a"], [0], 12)


@pytest.mark.parametrize("n_lost", [28, 500])
def test_a_cut_off_download_is_refused(n_lost, tmp_path):
    path = write(tmp_path / "g.fa.gz", fasta_text())
    path.write_bytes(path.read_bytes()[:-n_lost])
    with pytest.raises(ValueError, match="cut short"):
        Genome(path)
