PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
# Passed on to the target's command: make test ARGS="-k outbox"
ARGS ?=

RUN = $(VENV)/bin/python -m
METADATA = setup.cfg pyproject.toml

.PHONY: test test-quick lint demo dashboard chaos bench

test: $(VENV)/.installed-test
	$(RUN) tools.testbed.programs redis postgres pgbouncer mariadb chromium
	@# The tests start a thousand processes, which may be barred from caching bytecode.
	$(RUN) compileall -q reliable_pubsub example_project tools
	$(RUN) pytest -n 3 $(ARGS)

test-quick: $(VENV)/.installed-test
	$(RUN) tools.testbed.programs redis
	@# With no cached bytecode, each worker would take seconds to compile the tests.
	PYTHONDONTWRITEBYTECODE= $(RUN) pytest -n 4 --dist worksteal -p tests.support.quick $(ARGS)

# mypy reads the types of the optional dependencies, which come with the tests'.
lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(VENV)/bin/lint-imports --no-logo
	$(RUN) mypy

demo: $(VENV)/.installed
	$(RUN) tools.testbed.programs redis
	$(RUN) example_project.demo $(ARGS)

dashboard: $(VENV)/.installed
	$(RUN) tools.testbed.programs redis
	$(RUN) example_project.dashboard $(ARGS)

chaos: $(VENV)/.installed-test
	$(RUN) tools.testbed.programs redis postgres
	$(RUN) tools.chaos $(ARGS)

# The peers get an environment of their own, away from the app's dependencies.
bench: $(BENCH_VENV)/.installed-peers $(BENCH_VENV)-tasks/.installed-peers
	$(BENCH_VENV)/bin/python -m tools.testbed.programs redis postgres
	$(BENCH_VENV)/bin/python -m tools.benchmarks $(ARGS)

$(sort $(VENV)/bin/pip $(BENCH_VENV)/bin/pip):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name one: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(@:/bin/pip=)

$(VENV)/.installed: $(METADATA) | $(VENV)/bin/pip
	$(RUN) pip install --quiet -e '.[tasks]'
	@touch $@

$(VENV)/.installed-test $(VENV)/.installed-lint: $(VENV)/.installed-%: $(METADATA) | $(VENV)/bin/pip
	$(RUN) pip install --quiet -e '.[$*]'
	@touch $@

$(BENCH_VENV)/.installed-peers: $(METADATA) tools/benchmarks/requirements.txt | $(BENCH_VENV)/bin/pip
	$(BENCH_VENV)/bin/python -m pip install --quiet -e . -r tools/benchmarks/requirements.txt
	@touch $@

# Without a Python for it, only the measures of tasks fail.
$(BENCH_VENV)-tasks/.installed-peers: $(METADATA) tools/benchmarks/requirements-tasks.txt
	-python=$$($(PYTHON) -m tools.benchmarks.newer_python $(BENCH_VENV)-python) && \
		"$$python" -m venv $(@D) && \
		$(@D)/bin/pip install --quiet -e . -r tools/benchmarks/requirements-tasks.txt && touch $@
