PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Paths reach the shell as variables, so that spaces, quotes and dollar signs in them stay text.
override RECIPE := $(value RECIPE)
override SRC := $(value SRC)
override OUT := $(value OUT)
export RECIPE SRC OUT

.PHONY: env demo test lint bench shards

env: $(READY)

$(READY): pyproject.toml scripts/requirements-dev.txt $(wildcard src/shardprep/kernels/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r scripts/requirements-dev.txt -e '.[all]'
	touch $@

demo: $(READY)
	$(BIN)/python -m scripts.demo

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An installed package has its bytecode, so the benchmarks should not pay to compile it.
bench: $(READY)
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m scripts.bench $(ARGS)

shards: $(READY)
	@test -n "$$RECIPE" && test -n "$$SRC" && test -n "$$OUT" || \
		{ echo "usage: make shards RECIPE=naflex SRC=photos OUT=shards [ARGS='--max-patches 576']" >&2; exit 2; }
	$(BIN)/prep "$$RECIPE" -o "$$OUT" $(ARGS) -- "$$SRC"
	$(BIN)/prep verify -- "$$OUT"
