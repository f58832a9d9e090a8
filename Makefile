PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test quick lint compile-kernels lower-bounds install

demo: install
	$(BIN)/descant demo

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# Each package's own logic, the contracts, and a few real runs. It leaves out Triton and most tests with several ranks.
QUICK := $(addprefix tests/,contracts features recipes scoring search storage text transcripts models/heads models/layers \
	models/test_recogniser.py models/encoders/test_zipformer_reference.py models/encoders/test_ecapa.py rnnt/test_reference.py \
	data/test_plan.py data/test_index.py data/test_readers.py data/test_tables.py training/optim test_released_names.py)

quick: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -k "not triton" $(QUICK)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
.PHONY: slurm-check
slurm-check: install
	$(BIN)/python scripts/check_slurm.py

# Installs descant outside the checkout, from a wheel and from a git URL, and starts the demo there.
.PHONY: install-check
install-check: install
	$(BIN)/python scripts/check_install.py

compile-kernels: install
	$(BIN)/python tests/support/cards_compile.py

# With the torch of constraints.txt, unless TORCH names another version.
lower-bounds:
	$(PYTHON) scripts/check_lower_bounds.py $(if $(TORCH),--torch $(TORCH))

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
