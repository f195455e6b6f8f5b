PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# By file, so that a file's corpora and servers are made once.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
PEERS := .venv-peers

# Paths reach the shell as variables, so that spaces, quotes and dollar signs in them stay text.
override RECIPE := $(value RECIPE)
override SRC := $(value SRC)
override OUT := $(value OUT)
export RECIPE SRC OUT

.PHONY: env bytecode demo test test-slow lint bench bench-peers fuzz shards

env: $(READY)

$(READY): pyproject.toml scripts/requirements-dev.txt scripts/requirements-upstream.txt \
		$(wildcard src/shardprep/kernels/*.[ch])
	$(PYTHON) -m venv $(VENV)
	rm -f src/shardprep/kernels/*.so  # Or it would stand in for C that no longer compiles.
	$(BIN)/pip install --quiet -r scripts/requirements-dev.txt -e '.[all]'
	$(BIN)/pip install --quiet --no-deps -r scripts/requirements-upstream.txt
	touch $@

demo: $(READY)
	$(BIN)/python -m scripts.demo

# An installed package has its bytecode. Without it, every `prep` would pay to compile it.
bytecode: $(READY)
	$(BIN)/python -m compileall -q src

test: bytecode
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: bytecode
	$(PYTEST) -m slow $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: bytecode
	$(BIN)/python -m scripts.bench $(ARGS)

# atheris lies apart, so that the pinned environment stays as it is.
build/atheris: | $(READY)
	$(BIN)/pip install --quiet --target $@ atheris==3.0.0

fuzz: $(READY) build/atheris
	PYTHONPATH=build/atheris $(BIN)/python -m scripts.fuzz $(ARGS)

$(PEERS)/.ready: scripts/requirements-peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --no-deps -r $<
	touch $@

# Built from a fresh copy each time, so that it is today's source and src/ stays as it is.
bench-peers: $(PEERS)/.ready
	rm -rf $(PEERS)/source && mkdir $(PEERS)/source
	cp -R pyproject.toml README.md $(wildcard LICENSE*) src $(PEERS)/source
	$(PEERS)/bin/pip install --quiet --no-deps --no-build-isolation --force-reinstall $(PEERS)/source
	$(PEERS)/bin/python -m scripts.bench --peers $(ARGS)

shards: $(READY)
	@test -n "$$RECIPE" && test -n "$$SRC" && test -n "$$OUT" || \
		{ echo "usage: make shards RECIPE=naflex SRC=photos OUT=shards [ARGS='--max-patches 576']" >&2; exit 2; }
	$(BIN)/prep "$$RECIPE" -o "$$OUT" $(ARGS) -- "$$SRC"
	$(BIN)/prep verify -- "$$OUT"
