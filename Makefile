# Every target sets up what it needs in .venv, and test-newest in .venv-newest.
PYTHON ?= python3
NODES ?= 1
BIN := .venv/bin
# The tests start hundreds of Python processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo programs test test-newest lint cassandra simulate chaos soak bench compat

demo: .venv/base.stamp
	$(BIN)/taskservice demo $(ARGS)

# Installs the servers and the browser that the tests need, as root or with sudo that asks for no password.
programs:
	@$(PYTHON) -m tests.servers.programs

# The environment is made second, because Debian's Python cannot make one until `programs` has run.
# Each of the two test processes starts servers of its own.
test: programs
	@$(MAKE) --no-print-directory --silent .venv/dev.stamp
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

# What depends on the interpreter, and a sample of the rest, on the newest Python here.
# Django 6 needs that Python too, and only its tests start a server: PostgreSQL.
NEWEST_TESTS := tests/handlers tests/hosts tests/api tests/service/test_observables.py \
	$(addprefix tests/service/,jobs/test_enqueue.py jobs/test_retries.py schedules/test_shutting_down.py schedules/test_timeouts.py)
test-newest: .venv-newest/newest.stamp
	@.venv-newest/bin/python --version
	.venv-newest/bin/python -m pytest -n 2 --dist worksteal -k 'not postgresql and not cassandra' $(NEWEST_TESTS) $(ARGS)
	.venv-newest/bin/python -m pytest -n 2 --dist worksteal tests/django_tasks $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

cassandra: .venv/base.stamp
	$(BIN)/python -m tests.servers.cassandra --nodes $(NODES) $(ARGS)

simulate: .venv/dev.stamp
	$(BIN)/python -m tests.simulation --seeds 10000 $(ARGS)
	$(BIN)/python -m tests.simulation --seeds 2000 --first 1000000 $(ARGS)
	$(BIN)/python -m tests.simulation --seeds 2000 --first 2000000 $(ARGS)
	$(BIN)/python -m tests.simulation --seeds 500 --first 3000000 $(ARGS)
	$(BIN)/python -m tests.simulation --seeds 500 --first 4000000 $(ARGS)
	$(BIN)/python -m tests.simulation --seeds 500 --first 5000000 $(ARGS)
	$(BIN)/python -m tests.simulation --seeds 2000 --first 6000000 $(ARGS)

chaos: .venv/dev.stamp
	$(BIN)/python -m tests.chaos $(ARGS)

soak: .venv/dev.stamp
	$(BIN)/python -m tests.soak $(ARGS)

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks $(ARGS)

# A configured server would stand in for all four, so it is unset here.
compat: .venv/dev.stamp
	set -e; for version in 4.1.10 5.0.9; do for paxos in v1 v2; do \
		echo "Cassandra $$version, Paxos $$paxos"; \
		TASKSERVICE_TEST_CASSANDRA= TASKSERVICE_TEST_CASSANDRA_VERSION=$$version TASKSERVICE_TEST_PAXOS=$$paxos \
			$(BIN)/python -m pytest tests/stores/conformance $(ARGS); \
	done; done

.venv/created.stamp:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "taskservice needs Python 3.11 or later, and '$(PYTHON)' is not that. Try: make PYTHON=python3.12" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv
	@touch $@

.venv/base.stamp: pyproject.toml .venv/created.stamp
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dev.stamp .venv/bench.stamp: .venv/%.stamp: pyproject.toml .venv/created.stamp
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ .venv/base.stamp

# uv takes seconds where pip takes most of a minute, but it does not read pip's settings, so pip is the fallback.
.venv-newest/newest.stamp: pyproject.toml | .venv/dev.stamp
	"$$($(PYTHON) tests/newest_python.py)" -m venv --clear --without-pip .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest --editable '.[newest]' || \
		$(BIN)/python -m pip --python .venv-newest install --quiet --disable-pip-version-check --editable '.[newest]'
	@touch $@
