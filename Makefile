PYTHON ?= python3
BIN := .venv/bin

EXPERIMENTS := $(addprefix reproduce-,adapt table1 table2 table3 barlow-variants ablations rates readings quick scaling autoencoder orbits)

.PHONY: install demo test test-slow lint bench gpu gpu-bundle $(EXPERIMENTS)

install: .venv/installed

.venv/installed: pyproject.toml hatch_build.py
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/guess-solo pretrain --config demo.yaml
	$(BIN)/guess-solo evaluate trained_models/demo --untrained

# Flags go in ARGS, as in: make reproduce-table1 ARGS="--scale smoke"
$(EXPERIMENTS): reproduce-%: install
	$(BIN)/guess-solo reproduce $* $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

gpu: install
	$(BIN)/python -m benchmarks.gpu $(ARGS)

gpu-bundle: install
	$(BIN)/python -m benchmarks.gpu.bundle $(ARGS)

test: install
	$(BIN)/pytest -m 'not slow' --numprocesses auto --maxprocesses 4 --dist worksteal

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
