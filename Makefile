# Every target sets up its own environment, with venv and pip.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run test test-slurm lint schemas install

run: $(READY)
	"$(BIN)/ropewalk" run quickstart

test: $(READY)
	"$(BIN)/pytest" --numprocesses auto --maxprocesses 4 --dist worksteal

# Starts a two-node Slurm on loopback. It needs Debian's slurm-wlm and munge, and root.
test-slurm: $(READY)
	"$(BIN)/pytest" -m slurm

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/snakemake" --lint --cores 1 --config pipeline=.ci/no-stages.json

schemas: $(READY)
	"$(BIN)/python" -m ropewalk.contracts.schemas schemas

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev]"
	touch "$@"
