# `make demo` and `make test` install what is missing, into .venv.
PYTHON ?= $(firstword $(foreach name,python3.11 python3.12 python3.13 python3,$(shell $(name) -c 'import sys; sys.version_info < (3, 11) or print(sys.executable)' 2>/dev/null)))
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --no-warn-conflicts --constraint requirements.lock
comma := ,
TEST_EXTRAS := hf,dev,code,babyai,minari,video
SLOW_EXTRAS := $(TEST_EXTRAS),zork,procgen,grpo,serve
DEMO_EXTRAS := hf
installed = $(VENV)/.installed-$(subst $(comma),+,$(1))

.PHONY: demo test test-slow lint docs install

demo: $(call installed,$(DEMO_EXTRAS))
	@scripts/install-stockfish || echo "Going on without Stockfish, which only chess needs."
	$(BIN)/lmact experiment=demo
	$(BIN)/lmact report

test: install
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow" $(ARGS)

test-slow: install $(call installed,$(SLOW_EXTRAS))
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

lint: $(call installed,$(TEST_EXTRAS))
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(call installed,docs)
	$(BIN)/python -m scripts.make_reference
	$(BIN)/mkdocs build --strict

install: $(call installed,$(TEST_EXTRAS))
	@scripts/install-stockfish

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "lmact needs Python 3.11 or newer: make PYTHON=/path/to/python"; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/install-packages python3-venv
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: Makefile pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable ".[$(subst +,$(comma),$*)]"
	@# From Python 3.13 on, pip cannot install dm-control's labmaze, which the cheetah does not use.
	$(INSTALL) --no-deps dm-control
	@touch $@
