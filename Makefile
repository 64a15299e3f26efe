# Every target makes what it needs in $(VENV). `make test PYTHON=python3.13` picks the interpreter.
# ARGS goes to pytest, as in `make test ARGS="-k Hedge"`. CONTRIBUTING.md says what each check is for.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# uv builds the kernel once, and keeps it here for all the environments until kernel/ changes.
export UV_CACHE_DIR ?= $(abspath $(VENV))/uv-cache
UV = $(BIN)/uv -q

# uv compiles no bytecode, so Python must be free to keep it. If not, each start takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

# $(call install,ENVIRONMENT,EXTRA) does nothing if that environment is up to date.
# The project goes in by a pipe, because uv always rebuilds one that is named as an argument.
# It builds only what this machine can run. `make test-package` builds all.
install = echo "-e .[$(2)]" | SKBUILD_CMAKE_DEFINE=KERNEL_RUNNABLE_ONLY=ON \
	$(UV) pip install --python $(1)/bin/python -r -

jax_minor = $$($(1)/bin/python -c 'import jax; print(jax.__version_info__[1])')

# The promises, and the code that leans most on JAX's internals.
CORE_TESTS = matrix_online tests/promises tests/runner tests/native
CORE_TESTS += tests/core/test_limits.py tests/test_accelerator_script.py
SLOW_CORE_TESTS = tests/test_everything_once.py tests/promises/test_stored.py tests/promises/test_optimisers.py
SLOW_CORE_TESTS += tests/runner/test_sharding.py::test_two_processes_on_loopback

.PHONY: demo test lint docs pictures notebooks benchmarks accelerator examples-env dev-env
.PHONY: test-slow test-notebooks test-package test-sanitized test-gpu-compile test-newest test-between
.PHONY: test-oldest newest-env

demo: examples-env
	$(BIN)/python -m matrix_online --dataset digits

test: lint
	$(BIN)/pytest -n 2 $(ARGS)

lint: dev-env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run -Werror $$(find kernel -name '*.h' -o -name '*.cc')
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy -n 2

docs: dev-env
	$(BIN)/mkdocs build --strict

pictures: dev-env
	$(BIN)/python -m tests.support.examples $$(grep -l savefig docs/*.md)
	mv *.png docs/
	$(BIN)/python -m benchmarks.attitude
	$(BIN)/python -m benchmarks.pca
	$(BIN)/python -m benchmarks.training_time

notebooks: dev-env
	$(BIN)/jupyter execute --inplace notebooks/*.ipynb

benchmarks: dev-env
	$(BIN)/python -m benchmarks

# It installs nothing, so it needs no network: it uses the JAX that already sees the device.
accelerator:
	$(PYTHON) -m benchmarks.accelerator $(ARGS)

test-slow: dev-env
	$(BIN)/pytest -n 2 -m slow $(ARGS)

test-notebooks: dev-env
	$(BIN)/pytest -n 2 -m notebooks tests/test_docs.py $(ARGS)

test-package: dev-env
	$(BIN)/pytest -m installs tests/test_package.py $(ARGS)

test-sanitized: dev-env
	$(BIN)/pytest -m sanitized tests/native $(ARGS)

# The checks below need other versions of JAX, so each has an environment of its own.

test-gpu-compile: $(BIN)/uv
	$(UV) venv --allow-existing --python $(BIN)/python $(VENV)/gpu
	$(call install,$(VENV)/gpu,gpu-compile)
	JAX_PLATFORMS=cpu JAX_ENABLE_COMPILATION_CACHE=false \
		$(VENV)/gpu/bin/pytest -n 2 -m gpu_compile tests/gpu $(ARGS)

newest-env: $(BIN)/uv
	$(UV) venv --allow-existing --python "$$(.ci/newest-python)" $(VENV)/newest
	$(call install,$(VENV)/newest,test)

test-newest: newest-env
	$(VENV)/newest/bin/python -m matrix_online --version
	$(VENV)/newest/bin/pytest -n 2 $(CORE_TESTS) $(ARGS)
	$(VENV)/newest/bin/pytest -n 2 -m slow $(SLOW_CORE_TESTS) $(ARGS)

# Every minor release of JAX between that of `make test` and that of `make test-newest`.
test-between: dev-env newest-env
	set -e; for minor in $$(seq $$(($(call jax_minor,$(VENV)) + 1)) $$(($(call jax_minor,$(VENV)/newest) - 1))); do \
		$(UV) venv --allow-existing --python $(VENV)/newest/bin/python $(VENV)/between; \
		$(call install,$(VENV)/between,examples) pytest pytest-timeout pytest-xdist "jax==0.$$minor.*"; \
		$(VENV)/between/bin/python -c 'import jax; print("jax", jax.__version__)'; \
		$(VENV)/between/bin/pytest -n 2 -m slow tests/test_everything_once.py $(ARGS); \
	done

test-oldest: $(BIN)/uv
	$(UV) venv --allow-existing --python $(BIN)/python $(VENV)/oldest
	$(UV) pip compile --python $(BIN)/python --resolution lowest-direct --no-deps pyproject.toml \
		> $(VENV)/oldest/lower-bounds.txt
	$(call install,$(VENV)/oldest,test) -c $(VENV)/oldest/lower-bounds.txt
	$(VENV)/oldest/bin/pytest -n 2 $(ARGS)

examples-env dev-env: $(BIN)/uv
	$(call install,$(VENV),$(@:-env=))

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "uv~=0.13.15"
