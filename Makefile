PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Real tables for the benchmarks; docs/benchmarks.md describes the folder.
DATA ?= ../shared/data
SUITES ?=
# The oldest release that docs/onnx.md promises.
OLDEST_ONNXRUNTIME := 1.21.0
# The manual's examples need other libraries, which have floors of their own.
FLOOR_TESTS ?= tests --ignore tests/test_docs.py

.PHONY: demo test test-bounds test-onnx test-floors lint check-wheel bench clean

demo: $(VENV)/.core
	mkdir -p build/demo
	$(BIN)/glassfit fit examples/penguins.csv --target body_mass_g -o build/demo/penguins.glassfit
	$(BIN)/glassfit predict build/demo/penguins.glassfit examples/new-penguins.csv

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2 --dist loadfile

test-bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n 2 --dist loadfile

test-onnx: $(VENV)/.test build/onnxruntime-$(OLDEST_ONNXRUNTIME)
	PYTHONPATH=build/onnxruntime-$(OLDEST_ONNXRUNTIME) GLASSFIT_ONNXRUNTIME=$(OLDEST_ONNXRUNTIME) $(BIN)/pytest -q tests/export

test-floors: build/floors/.installed
	NUMBA_CACHE_DIR=$(CURDIR)/build/floors/cache build/floors/bin/pytest -q -n 2 --dist loadfile $(FLOOR_TESTS)

check-wheel: $(VENV)/.core
	rm -rf build/wheel
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/wheel .
	PYTHON=$(PYTHON) .ci/check-install "$$(ls "$$PWD"/build/wheel/*.whl)"

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test $(VENV)/.bench
	$(BIN)/python -m benchmarks --data $(DATA) $(SUITES)

clean:
	rm -rf $(VENV) build dist

# The floors have wheels for Python 3.11 and 3.12 only.
build/floors/.installed: pyproject.toml tools/floors.py
	$(PYTHON) -m venv --clear build/floors
	$(PYTHON) tools/floors.py > build/floors/requirements.txt
	build/floors/bin/python -m pip install --quiet --requirement build/floors/requirements.txt --editable .
	touch $@

build/onnxruntime-%: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ onnxruntime==$*

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
