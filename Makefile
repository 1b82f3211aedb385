PYTHON ?= python3
TORCH ?= torch==2.13.0
# Each interpreter gets its own environment, so that `make test PYTHON=...` tests what it names.
VENV ?= .venv$(if $(filter python3,$(PYTHON)),,-$(shell $(PYTHON) -c 'import platform; print(platform.python_version())'))
BIN := $(VENV)/bin

.PHONY: demo test test-slow docs

demo: $(VENV)/installed
	$(BIN)/protrait demo --out demo --overwrite

test: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

test-slow: $(VENV)/installed-test
	$(BIN)/pytest -m slow

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.PRECIOUS: $(VENV)/installed-%
