PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
INSTALL = .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: repro round leftovers clear-leftovers test test-install lint benchmark benchmark-gpu

repro: .venv/installed
	.venv/bin/dvc repro

round: .venv/installed
	.venv/bin/dethrone round
	.venv/bin/dvc repro

leftovers: .venv/installed
	@.venv/bin/dethrone leftovers

clear-leftovers: .venv/installed
	@.venv/bin/dethrone leftovers --clear

test: .venv/installed-dev
	.venv/bin/pytest --numprocesses 2 --dist loadfile

# Downloads every dependency again, into a new environment.
test-install: .venv/installed-dev
	.venv/bin/pytest tests/installing.py

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# make benchmark DATA=pairs.jsonl
benchmark: .venv/installed-benchmarks
	.venv/bin/python -m benchmarks.throughput $(DATA)

benchmark-gpu: .venv/installed-dev
	.venv/bin/python -m benchmarks.gpu

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dethrone needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(INSTALL) .
	@touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) '.[$*]'
	@touch $@
