PYTHON ?= python3
BIN := .venv/bin

.PHONY: install test demo

install: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4

demo: install
	$(BIN)/python train.py -m data=mnist_sample digit=3 setting=all_vs_one,one_vs_all \
		model=f_anogan,cvae,nl_invs,vae,deep_svdd,drocc,auto
