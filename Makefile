PYTHON ?= python3
VENV ?= .venv
LOWEST_VENV ?= .venv-lowest
PYTEST_ARGS ?= -n 2
# With EXTRAS=all, the tests have every framework but Portia.
EXTRAS ?= test

BIN = $(VENV)/bin
INSTALL = $(BIN)/pip --disable-pip-version-check install

.PHONY: demo test test-slow test-localstack wheel lowest simulate mutate races bench lint

demo: $(VENV)/.has-core
	$(BIN)/s3store demo

test: $(VENV)/.has-$(EXTRAS)
	$(BIN)/python -m pytest -m 'not slow' $(PYTEST_ARGS)

# The tests that need MinIO, PostgreSQL or Chromium, the examples, and a few others that take long.
test-slow: $(VENV)/.has-$(EXTRAS)
	$(BIN)/python -m pytest -m slow $(PYTEST_ARGS)

test-localstack: $(VENV)/.has-$(EXTRAS)
	localstack/run $(BIN)/python -m pytest $(PYTEST_ARGS)

# Builds dist/, the wheel from the source archive, and runs the demo from it outside the checkout.
wheel: $(VENV)/.has-uv
	rm -rf dist
	$(BIN)/uv build --quiet --python $(BIN)/python
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	$(BIN)/uv venv --quiet --python $(BIN)/python "$$folder/venv" && \
	$(BIN)/uv pip install --quiet --python "$$folder/venv" dist/*.whl && \
	cd "$$folder" && PYTHONPATH= venv/bin/s3store demo

# The examples, with each dependency at the lowest version that pyproject.toml allows.
lowest: $(VENV)/.has-uv
	$(call at-lowest,core,[ui])
	$(call at-lowest,frameworks,[$(INTEGRATIONS)])

define at-lowest
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST_VENV)
	$(BIN)/uv pip install --quiet --python $(LOWEST_VENV) --resolution lowest-direct --editable '.$(2)'
	$(LOWEST_VENV)/bin/python -m tests.lowest $(1)
endef

simulate: $(VENV)/.has-test
	$(BIN)/python -m tests.simulation --seeds 20000

mutate: $(VENV)/.has-test
	$(BIN)/python -m tests.simulation.mutate

races: $(VENV)/.has-all
	$(BIN)/python -m tests.frameworks --seeds 2000 --jobs 2

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

# mypy reads the frameworks' own types, so it needs them installed.
lint: $(VENV)/.has-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy tests/user_typing.py
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("s3store needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

INTEGRATIONS = ui,mcp,search,adk,burr,claude-agent,deepagents,harness-utils,langchain,langgraph,openai-agents,otel,pydantic-ai,strands
EXTRAS_test = [test]
EXTRAS_bench = [bench]
EXTRAS_all = [test,dev,$(INTEGRATIONS)]

$(VENV)/.has-uv: | $(BIN)/pip
	$(INSTALL) --quiet uv
	@touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --quiet --editable '.$(EXTRAS_$*)'
	@touch $@
