# Every target sets up its own environment, with venv and pip.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run test lint schemas install

run: $(READY)
	"$(BIN)/ropewalk" run quickstart

test: $(READY)
	"$(BIN)/pytest"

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
