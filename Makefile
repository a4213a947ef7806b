PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SOURCES := official_revnet benchmarks tasks tests train.py setup.py

# The engine, the backbone, config and data, without a training run.
QUICK := tests/reversible/test_rev_block.py tests/reversible/test_recompute_grad.py \
	tests/modeling/test_backbone.py tests/config tests/images tests/shapes tests/weights \
	tests/data/test_audit.py tests/data/test_formats.py tests/data/test_readers.py

.PHONY: demo quick test lint format lock

demo: $(INSTALLED)
	$(BIN)/python train.py --experiment=revnet_digits

quick: lint
	$(BIN)/pytest --numprocesses=2 --dist=worksteal $(QUICK)

# Compiled here in case Python is told not to keep bytecode, which each command would then make anew.
test: lint
	$(BIN)/python -m compileall -q official_revnet
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check $(SOURCES)
	$(BIN)/ruff format --check $(SOURCES)
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff format $(SOURCES)
	$(BIN)/ruff check --fix $(SOURCES)

# Needs uv (github.com/astral-sh/uv).
lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --extra onnx \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock

$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit( \
		"Python 3.11, 3.12 or 3.13 is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@
