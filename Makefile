# Each target first sets up what it needs. ARGS goes to the program that it runs: make run ARGS="--workers 2".

PYTHON ?= python3
BIN := .venv/bin
NEED := scripts/install-system-packages
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: help run lint test test-all chaos compat bench lock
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
	@$(NEED) redis amqp-tools chromium git
	$(PYTEST) $(ARGS)

test-all: lint ## Lint, then run the slow tests too, and the behaviour tests on Sentinel and on Cluster
	@$(NEED) redis amqp-tools chromium git
	$(PYTEST) --slow $(ARGS)
	$(PYTEST) --topology sentinel $(ARGS)
	$(PYTEST) --topology cluster $(ARGS)

chaos: .venv/installed-dev ## Kill and pause everything under load, and check that no message is lost
	@$(NEED) redis
	$(BIN)/python -m tests.chaos $(ARGS)

compat: .venv/installed-dev ## Compare RedMQ with a real RabbitMQ
	@$(NEED) redis rabbitmq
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
