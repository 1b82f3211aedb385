import psutil
import pytest

from protrait.data import memory


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_a_jobs_limit_counts_on_a_machine_with_more(membership, file, tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"2:cpu:/other\n{membership}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_ALL_GROUPS", tmp_path)
    memory.require_memory(200_000_000, "This", "")
    (tmp_path / file).write_text(f"{psutil.Process().memory_info().rss + 100_000_000}\n")
    with pytest.raises(MemoryError, match=r"needs 0.2 GB, and 0.1 GB are free"):
        memory.require_memory(200_000_000, "This", "")
