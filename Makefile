PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint results bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[models,lm-eval,dev]'
	touch $@

demo: install
	$(BIN)/harness demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

bench: install
	$(BIN)/python -m perf $(ARGS)

results: install
	$(BIN)/harness leaderboard leaderboard/results --split test -o README.md
	$(BIN)/harness leaderboard leaderboard/results -o docs/results.md

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
