# Each target sets up what it needs: a virtual environment in .venv, and programs through scripts/need.
VENV ?= .venv
BIN := $(CURDIR)/$(VENV)/bin
export PATH := $(PATH):$(CURDIR)/.tools/bin:/usr/sbin
unexport PYTHONDONTWRITEBYTECODE

JOBS ?= 4
PYTEST = $(BIN)/python -m pytest -n $(JOBS) $(ARGS)
APART := airflow browser databases faults install servers

.PHONY: help demo test lint test-all $(APART:%=test-%) chaos soak bench bench-airflow constraints redis clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/has-core redis ## Run real work through two queues, two workers and two teams
	@$(BIN)/python examples/demo.py

test: lint redis ## Lint, and run the tests that need only Redis and Git. ARGS goes to pytest
	@scripts/need git
	$(PYTEST) $(APART:%=--ignore=tests/%)

lint: $(VENV)/has-test ## ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-install: $(VENV)/has-test redis ## Install from a wheel and from Git, and run 10,000 tasks on each
	@scripts/need git
	$(PYTEST) tests/install

test-faults: $(VENV)/has-test redis ## Kill, freeze and cut off workers and brokers. Needs Linux and root
	@scripts/need faketime iproute2 util-linux
	$(PYTEST) tests/faults

test-servers: $(VENV)/has-test redis ## RabbitMQ, Sentinel, TLS, SQL result backends and the deployment files
	@scripts/need rabbitmq postgresql docker-compose systemd
	$(PYTEST) tests/servers

test-databases: $(VENV)/has-test redis ## The metadata database on PostgreSQL and MySQL
	@scripts/need postgresql mariadb
	$(PYTEST) tests/databases

test-browser: $(VENV)/has-test redis ## The web pages, in Chromium
	@scripts/need chromium
	$(PYTEST) tests/browser

test-airflow: redis ## Inside Apache Airflow, in an environment of its own. AIRFLOW_SERIES picks the release
	@scripts/need postgresql git
	tests/airflow/run $(ARGS)

test-all: test $(APART:%=test-%) ## Every test target

chaos: $(VENV)/has-test redis ## Random faults under load, such as ARGS="--tasks 5000"
	$(BIN)/python -m tests.chaos $(ARGS)

soak: $(VENV)/has-test redis ## A long run that watches for leaks. ARGS is the number of tasks
	$(BIN)/python -m tests.chaos.soak $(ARGS)

bench: $(VENV)/has-bench redis ## Measure, beside other task queues. CASES picks some
	@scripts/need parallel
	$(BIN)/python -m benchmarks $(CASES)

bench-airflow: redis ## Measure inside Airflow, beside its own CeleryExecutor
	@scripts/need postgresql git
	tests/airflow/run bench

constraints: ## Pin the newest versions that pyproject.toml allows
	scripts/pin

redis:
	@scripts/need redis

$(VENV)/has-%: pyproject.toml constraints.txt
	@scripts/venv $(VENV) $(filter-out core,$*)
	@touch $@

clean: ## Remove what the other targets made in this folder
	rm -rf .venv .venv-* .tools build dist *.egg-info .*_cache .hypothesis
