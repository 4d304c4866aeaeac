PYTHON ?= python3
DIR ?= outputs
BIN := .venv/bin
SUPPORTED := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))'

.PHONY: install browser test demo explore

install: .venv/.installed

.venv/.installed: pyproject.toml
	@$(BIN)/python $(SUPPORTED) 2>/dev/null || $(PYTHON) $(SUPPORTED) || \
		{ echo "anodetect needs Python 3.11 to 3.13. Name one: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@{ $(BIN)/python $(SUPPORTED) && $(BIN)/python -m pip --version; } >/dev/null 2>&1 || $(PYTHON) -m venv --clear .venv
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
