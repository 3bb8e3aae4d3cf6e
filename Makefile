# Every target sets up its own environment. Choose the interpreter with `make PYTHON=python3.13`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint docs benchmarks clean

demo: .venv/.demo
	$(BIN)/curemix demo

test: .venv/.dev
	$(BIN)/pytest -n auto

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

benchmarks: .venv-peers/.peers
	.venv-peers/bin/python benchmarks/peers.py

clean:
	rm -rf .venv .venv-peers site

.venv/pyvenv.cfg .venv-peers/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

.venv/.demo: pyproject.toml | .venv/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml | .venv/pyvenv.cfg
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv-peers/.peers: pyproject.toml benchmarks/peers.txt | .venv-peers/pyvenv.cfg
	$(INSTALL) --editable . --requirement benchmarks/peers.txt
	touch $@
