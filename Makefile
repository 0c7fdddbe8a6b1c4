# Each target installs what it needs into .venv. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
BIN := .venv/bin
# uv does not read pip's settings, and a local wheel folder is how one gets a CPU-only torch.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
	$(addprefix --find-links ,$(PIP_FIND_LINKS))
# The release that the test rig's environments use too, so that it is downloaded once.
TORCH := torch==2.13.0

.PHONY: demo test test-quick test-vllm lint rig docs bench

demo: .venv/.installed
	$(BIN)/draftset run examples/quickstart.yaml

test: lint rig
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-quick: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not slow" --quiet

# Installs and runs a third party's CPU build of vLLM, so it is no part of `make test`.
test-vllm: .venv/.dev
	$(BIN)/python -m tests.rig.environments vllm-0.32.0
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --vllm -m vllm

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

rig: .venv/.dev
	$(BIN)/python -m tests.rig.environments

docs: .venv/.dev
	$(BIN)/python -m draftset.recipe.reference docs

bench: rig
	$(BIN)/python -m bench

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[embedded]' $(TORCH)
	touch $@

.venv/.dev: .venv/.installed
	$(INSTALL) --editable '.[embedded,dask]' --group dev $(TORCH)
	touch $@
