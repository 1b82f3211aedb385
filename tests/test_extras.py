import pytest

from protrait._extras import import_extra


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(ImportError, match=r'pip install absent-tool`, or `pip install ".\[tool\]"'):
        import_extra("absent_tool.part", extra="tool", package="absent-tool")


def test_a_broken_extra_is_not_reported_as_missing(tmp_path, monkeypatch):
    (tmp_path / "broken_tool.py").write_text("import its_absent_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="its_absent_dependency"):
        import_extra("broken_tool", extra="tool")
