# Each target first sets up what it needs. ARGS goes to the program that it runs: make run ARGS="--workers 2".

PYTHON ?= python3
BIN := .venv/bin
NEED := scripts/install-system-packages
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
PYTEST := pytest --numprocesses 3 --dist loadfile
FAULT_TOOLS := redis compiler nftables iproute2
TEST_TOOLS := $(FAULT_TOOLS) amqp-tools chromium git
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Runs the tests in a new environment: $(call test_in,folder,python,constraints).
define test_in
@$(NEED) $(TEST_TOOLS)
$(2) -m venv --clear $(1)
$(1)/bin/pip install --quiet --disable-pip-version-check --constraint $(3) --editable '.[dev]'
PATH="$(CURDIR)/$(1)/bin:$$PATH" $(1)/bin/$(PYTEST) $(ARGS)
endef

.PHONY: help run lint test test-all test-lowest test-newest chaos compat bench lock
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1|/p' Makefile | awk -F '|' '{ printf "%-15s %s\n", $$1, $$2 }'

run: .venv/installed ## Serve, on a private Redis
	@$(NEED) redis
	$(BIN)/redmq serve $(ARGS)

lint: .venv/installed-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint ## Lint, then run the tests that CI runs
	@$(NEED) $(TEST_TOOLS)
	$(BIN)/$(PYTEST) $(ARGS)

test-all: lint ## Lint, then run the slow tests too, those on Sentinel and on Cluster, and the next two targets
	@$(NEED) $(TEST_TOOLS)
	$(BIN)/$(PYTEST) --slow $(ARGS)
	$(BIN)/$(PYTEST) --topology sentinel $(ARGS)
	$(BIN)/$(PYTEST) --topology cluster $(ARGS)
	$(MAKE) test-lowest test-newest

test-lowest: .venv/installed ## Run the tests on the lowest versions of dependencies that pyproject.toml allows
	@mkdir -p build
	$(BIN)/python scripts/lowest-versions > build/lowest.lock
	$(call test_in,build/lowest,$(PYTHON),build/lowest.lock)

test-newest: ## Run the tests on the newest Python that this machine has
	$(call test_in,build/newest,"$$(scripts/newest-python)",requirements.lock)

chaos: .venv/installed-dev ## Kill, partition and starve everything under load, and account for every message
	@$(NEED) $(FAULT_TOOLS)
	$(BIN)/python -m tests.chaos $(ARGS)

compat: .venv/installed-dev ## Compare RedMQ with a real RabbitMQ
	@PYTHON=$(PYTHON) $(NEED) redis rabbitmq nagios-rabbitmq ansible
	$(BIN)/pytest --compat --slow -m compat $(ARGS)

bench: .venv/installed-dev ## Measure RedMQ beside RabbitMQ, NATS JetStream and kombu
	@$(NEED) redis rabbitmq nats rabbitmq-c compiler
	$(BIN)/python -m benchmarks $(ARGS)

lock: ## Pin the newest versions that pyproject.toml allows
	rm -rf build/lock
	$(PYTHON) -m venv build/lock
	build/lock/bin/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	echo '# Written by `make lock`.' > build/lock/requirements.lock
	build/lock/bin/pip freeze --all --exclude-editable --exclude pip >> build/lock/requirements.lock
	mv build/lock/requirements.lock requirements.lock
	rm -rf build/lock

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("RedMQ needs Python 3.11 or later: set PYTHON")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(NEED) venv
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.cfg requirements.lock | .venv/pyvenv.cfg
	$(PIP_INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml setup.cfg requirements.lock | .venv/pyvenv.cfg
	$(PIP_INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
