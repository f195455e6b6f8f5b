PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Paths reach the shell as variables, so that spaces, quotes and dollar signs in them stay text.
override RECIPE := $(value RECIPE)
override SRC := $(value SRC)
override OUT := $(value OUT)
export RECIPE SRC OUT

.PHONY: env bytecode demo test lint bench fuzz shards

env: $(READY)

$(READY): pyproject.toml scripts/requirements-dev.txt $(wildcard src/shardprep/kernels/*.[ch])
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r scripts/requirements-dev.txt -e '.[all]'
	touch $@

demo: $(READY)
	$(BIN)/python -m scripts.demo

# An installed package has its bytecode. Without it, every `prep` would pay to compile it.
bytecode: $(READY)
	$(BIN)/python -m compileall -q src

test: bytecode
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: bytecode
	$(BIN)/python -m scripts.bench $(ARGS)

# atheris lies apart, so that the pinned environment stays as it is.
.tools/atheris: | $(READY)
	$(BIN)/pip install --quiet --target $@ atheris==3.0.0

fuzz: $(READY) .tools/atheris
	PYTHONPATH=.tools/atheris $(BIN)/python -m scripts.fuzz $(ARGS)

shards: $(READY)
	@test -n "$$RECIPE" && test -n "$$SRC" && test -n "$$OUT" || \
		{ echo "usage: make shards RECIPE=naflex SRC=photos OUT=shards [ARGS='--max-patches 576']" >&2; exit 2; }
	$(BIN)/prep "$$RECIPE" -o "$$OUT" $(ARGS) -- "$$SRC"
	$(BIN)/prep verify -- "$$OUT"
