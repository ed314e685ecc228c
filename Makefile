PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
ENVIRONMENT := .venv/.installed

.PHONY: reproduce test lint unit nbval notebooks test-library test-notebooks

reproduce: $(ENVIRONMENT)
	$(BIN)/mrcnn reproduce $(ARGS)

# Side by side on a thread each, since such small trainings gain little from a second.
test: lint
	OMP_NUM_THREADS=1 $(MAKE) -j2 test-library test-notebooks

# `unit` and `nbval`, in two halves of about one length.
test-library: $(ENVIRONMENT)
	$(BIN)/pytest -q -k "not from_a_wheel"

test-notebooks: nbval
	$(BIN)/pytest -q tests/test_notebooks.py -k from_a_wheel

lint: $(ENVIRONMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# This includes the check that each notebook and its jupytext file agree.
unit: $(ENVIRONMENT)
	$(BIN)/pytest -q

# In a copy, so that training starts from nothing and no tracked file is rewritten.
nbval: $(ENVIRONMENT)
	rm -rf build/nbval && mkdir -p build/nbval && cp -r notebooks results build/nbval
	$(BIN)/pytest -q --nbval --nbval-current-env build/nbval/notebooks

# After editing a notebook or its .py file: bring the two together and store fresh outputs.
notebooks: $(ENVIRONMENT)
	$(BIN)/jupytext --sync notebooks/*.ipynb
	$(BIN)/python -c "from mrcnn_study.reproduce import store_outputs; store_outputs()"

$(ENVIRONMENT): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mrcnn needs Python 3.11 or later, not " + sys.version.split()[0] + "; name one, as in: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
