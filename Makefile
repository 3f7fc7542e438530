# The tests' libraries need the release in .python-version. The demo runs on later ones too.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the tests run on.
TORCH ?= torch==2.16.0
# Only the modules that are used get compiled, and only once: the tests start many commands.
INSTALL ?= $(BIN)/python -m pip install --quiet --no-compile
# A file stays on one worker, so that its module-scoped fixtures are created once.
PYTEST := OMP_NUM_THREADS=1 TORCH_TENSORRT_SOURCE=$(VENV)/torch-tensorrt \
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo install test test-all lint wheel-check

demo: $(VENV)/core
	$(BIN)/endostream demo -o demo.mp4 --overwrite

install: $(VENV)/installed $(VENV)/torch-tensorrt

test: install
	$(PYTEST) -m 'not slow'

test-all: install
	$(PYTEST)

wheel-check: $(VENV)/installed
	scripts/wheel-check $(BIN)/python

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core: pyproject.toml | $(BIN)/python
	$(INSTALL) '$(TORCH)' --editable .
	touch $@

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(INSTALL) '$(TORCH)' --editable '.[dev]'
	touch $@

# Only its source is read, to check our graphs against its converters. It has no wheel for some
# platforms, and there those tests skip.
$(VENV)/torch-tensorrt: | $(VENV)/installed
	-$(INSTALL) --no-deps --only-binary :all: --target $@ torch-tensorrt==2.15.0
