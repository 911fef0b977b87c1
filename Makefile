PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test live lint bench growth turns soak batch continuation thinking agents backends real-runs install-check

demo: $(READY)
	@$(BIN)/python -m tools.demo

test: $(READY)
	$(BIN)/python -m tools.provision
	$(BIN)/python -m pytest -q

live: $(READY)
	LIVE=1 $(BIN)/python -m pytest -v --capture=tee-sys --durations=0 tests/test_real_models.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m tools.complexity

bench: $(READY)
	$(BIN)/python -m tools.bench

thinking: $(READY)
	$(BIN)/python -m tools.thinking $(or $(DATA),$(error Give the questions' folder as DATA=...)) $(ONLY)

growth turns soak batch continuation agents backends real-runs install-check: $(READY)
	$(BIN)/python -m tools.$(subst -,_,$@)

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python .venv --editable '.[ag-ui,cost,local,mcp,otlp,otlp-grpc,temporal,web]' --group dev
	touch $@
