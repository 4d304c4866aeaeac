PYTHON ?= python3
DIR ?= outputs
BIN := .venv/bin

.PHONY: install browser test demo explore

install: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# The tests of the report and the explorer need Chromium or Chrome. Only root on Debian can be given it unasked.
browser:
	@command -v chromium >/dev/null || test "$$(id -u)" != 0 || ! command -v apt-get >/dev/null || \
		{ apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium; } >/dev/null || true

test: install browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -rfEs --numprocesses=auto --maxprocesses=4

demo: install
	$(BIN)/python train.py -m data=mnist_sample digit=3 setting=all_vs_one,one_vs_all \
		model=f_anogan,cvae,nl_invs,vae,deep_svdd,drocc,auto

explore: install
	mkdir -p outputs
	$(BIN)/anodetect-explore "$(DIR)"
