VERSION := $(file < .python-version)
PYTHON ?= python$(VERSION)
VENV := .venv
BIN := $(VENV)/bin
PARALLEL := .venv-parallel
SITE := lib/python$(VERSION)/site-packages
# Rank 0 only hands out runs and thinks between batches, so it needs no core of its own.
RANKS ?= $(shell expr `nproc 2>/dev/null || getconf _NPROCESSORS_ONLN` + 1)

.PHONY: run test test-slow test-exhaustive test-install test-slurm test-parallel test-browser lint scripts

run: $(VENV)/installed
	$(BIN)/mpiexec -n $(RANKS) $(BIN)/hpcal calibrate jobs/cz-twin.toml

test: $(VENV)/installed
	$(BIN)/pytest -n auto --maxprocesses 4

test-slow: $(VENV)/installed
	$(BIN)/pytest -m 'slow and not exhaustive' -n auto --maxprocesses 4

test-exhaustive: $(VENV)/installed
	$(BIN)/pytest -m exhaustive -n auto --maxprocesses 4

test-install: $(VENV)/installed
	$(BIN)/pytest -m install

# Each test has a cluster of its own, and mostly waits for it.
test-slurm: $(VENV)/installed
	$(BIN)/pytest -m slurm -n 3 tests/slurm

test-parallel: $(VENV)/installed $(PARALLEL)/installed
	$(BIN)/pytest -m parallel -n 2 tests/store/test_parallel.py

test-browser: $(VENV)/installed
	$(BIN)/pytest -m browser tests/analysis

scripts: $(VENV)/installed
	$(BIN)/python -m hpcal.submission.examples slurm

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable '.[mpi,dev]'
	$(BIN)/python -m compileall -q hpcal
	touch $@

# With an MPI build of h5py, which PyPI does not have. The other libraries are those of $(VENV).
$(PARALLEL)/installed: $(VENV)/installed
	micromamba create --yes --quiet --prefix $(CURDIR)/$(PARALLEL) --channel conda-forge \
		python=$(VERSION) pip 'hdf5=*=mpi_mpich*' 'mpich<5' mpi4py
	CC=$(CURDIR)/$(PARALLEL)/bin/mpicc MPICH_CC=gcc CFLAGS=-O0 HDF5_MPI=ON \
		HDF5_DIR=$(CURDIR)/$(PARALLEL) $(PARALLEL)/bin/pip install --quiet --no-deps \
		--no-cache-dir --no-binary=h5py h5py --editable .
	echo $(CURDIR)/$(VENV)/$(SITE) > $(PARALLEL)/$(SITE)/others.pth
	touch $@
