PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := atari,minigrid,plot,popgym,tensorboard,torch,video
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint test-newest test-gymnax docs peers

demo: $(VENV)/.core
	$(BIN)/python examples/recurrent_dqn.py

test: lint
	$(BIN)/mkdocs build --strict --quiet
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The suite on a newer Python, with the newest JAX and Flax in place of the pinned ones.
NEWEST ?= python3.12
test-newest:
	$(NEWEST) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --upgrade "pip>=25.1"
	.venv-newest/bin/python -m pip install --quiet --upgrade jax flax optax -e ".[$(EXTRAS)]" --group dev
	.venv-newest/bin/pytest -q -n 2

# gymnax asks for an older Gymnasium than we do, so it gets an environment of its own.
test-gymnax:
	$(PYTHON) -m venv .venv-gymnax
	.venv-gymnax/bin/python -m pip install --quiet -c constraints.txt -e . hypothesis pytest seaborn
	.venv-gymnax/bin/python -m pip install --quiet --no-deps gymnax==1.1.0
	.venv-gymnax/bin/pytest -q tests/test_jax_envs.py -k gymnax

docs: $(VENV)/.dev
	$(BIN)/mkdocs serve

# The libraries that the benchmarks compare with. memorax needs a newer Python and its own JAX.
peers: $(VENV)/.dev
	$(INSTALL) -c constraints.txt --group peers
	$(NEWEST) -m venv .venv-memorax
	.venv-memorax/bin/python -m pip install --quiet -r benchmarks/peers/memorax-requirements.txt

$(VENV)/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade "pip>=25.1"
	$(INSTALL) -c constraints.txt -e .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) -c constraints.txt -e ".[$(EXTRAS)]" --group dev
	touch $@
