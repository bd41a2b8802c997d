# Each target sets up what it needs in .venv. All that a machine must have is Python 3.11+.

PYTHON ?= python3
DEVICE ?= emu

BIN := .venv/bin
C_SOURCES := $(shell find csrc examples tests -name '*.[ch]' -o -name '*.[ch]pp')
NATIVE_SOURCES := $(shell find csrc) runtime/build_native.py

.PHONY: help demo test lint conformance report format clean
.NOTPARALLEL:

help:
	@echo "make demo          compile, verify and run a sentence encoder"
	@echo "make test          run the linters, the type checker and the tests"
	@echo "make conformance   run the slow suites: real models, other compilers' kernels, packaging"
	@echo "make report        test and time this machine's GPU, and write build/report.md"
	@echo "make format        format the Python and the C"
	@echo "make clean         remove .venv and all that was built"
	@echo "DEVICE=hip or DEVICE=cuda runs the execution tests on hardware."

demo: .venv/installed-demo .venv/native
	$(BIN)/python examples/demo.py build/demo

test: lint .venv/native
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal --device $(DEVICE)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@echo "clang-format --dry-run" && $(BIN)/clang-format --dry-run --Werror $(C_SOURCES)

conformance: .venv/installed-conformance .venv/native
	$(BIN)/pytest -v tests/conformance --device $(DEVICE)

report: .venv/installed-benchmark .venv/native
	$(BIN)/python -m benchmarks.gpu_report

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_SOURCES)

clean:
	rm -rf .venv build dist runtime/gfxpack_runtime/_native

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"gfxpack needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# One stamp for each extra of pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

.venv/native: $(NATIVE_SOURCES)
	$(BIN)/python runtime/build_native.py
	@touch $@
