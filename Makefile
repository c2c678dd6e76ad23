PYTHON ?= python3
BIN := .venv/bin
CODE := gpu_encodings tests benches examples .ci
CXX_CODE := $(wildcard gpu_encodings/kernels/*/*.cuh examples/*/*/*.cuh benches/*.cu gpu_encodings/testing/host/*.h gpu_encodings/testing/host/*.cpp)

# cuda12 or cuda13, as the driver calls for; empty without a driver.
CUDA := $(shell $(PYTHON) -c 'import ctypes as c; v = c.c_int(); \
	c.CDLL("libcuda.so.1").cuDriverGetVersion(c.byref(v)); \
	v.value and print("cuda13" if v.value >= 13000 else "cuda12")' 2>/dev/null)
# The tests compile kernels with NVRTC even without a GPU.
TEST_TOOLS := .venv/with-test+udf+$(or $(CUDA),cuda13)
# A signal cannot interrupt a hung kernel, so a thread ends the process instead.
TIMEOUT := --timeout 300 --timeout-method thread

# uv is much quicker than pip, but does not read pip's settings, so it is used only on request.
INSTALLER ?= pip
# Most modules are never imported, so compiling them all would only slow the installation.
INSTALL_WITH_pip := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check
INSTALL_WITH_uv := $(BIN)/uv pip install --quiet --python .venv

# Tests start many interpreters, and without bytecode each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

SANITIZER ?= compute-sanitizer
SANITIZER_TOOLS := memcheck racecheck synccheck

.PHONY: demo tools test test-suite test-example test-benches lint bench check-install sanitize $(SANITIZER_TOOLS)

demo: .venv/with-demo$(addprefix +,$(CUDA))
	$(BIN)/python -m gpu_encodings.demo $(ARGS)

# One after the other, since two installations into one environment would collide.
tools: .venv/with-lint
	$(MAKE) $(TEST_TOOLS)

# With ARGS, only the tests that it chooses are run.
test: test-suite $(if $(ARGS),,test-example test-benches)

# Each worker takes a stretch of neighbouring tests, which share fixtures and kernels.
test-suite: $(TEST_TOOLS)
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(TIMEOUT) $(ARGS)

test-example: $(TEST_TOOLS)
	$(BIN)/pytest examples/trend -o pythonpath=examples/trend $(TIMEOUT)

test-benches: $(TEST_TOOLS)
	$(MAKE) bench ARGS="--rows 100000 --scale-factor 0.01 --copies 1 --rounds 1 -k 'not tenth and not tenfold' $(TIMEOUT)"

lint: .venv/with-lint
	$(BIN)/ruff check $(CODE)
	$(BIN)/ruff format --check $(CODE)
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_CODE)

# Only a whole run at the usual sizes replaces the published page. Another starts its own afresh,
# since rows of different sizes cannot share one.
bench: $(TEST_TOOLS)
	rm -f .benchmarks/gpu.jsonl .benchmarks/cpu.jsonl
	$(BIN)/pytest benches --benchmark-quiet --record .benchmarks/run.jsonl $(ARGS)
	$(BIN)/python -m benches.report .benchmarks/run.jsonl --into $(if $(ARGS),.benchmarks,docs/results)

sanitize: .venv/with-test+$(or $(CUDA),cuda13)+zstd-$(or $(CUDA),cuda13)
	$(MAKE) --jobs 3 --keep-going --output-sync $(SANITIZER_TOOLS)

# Racecheck keeps track of the Parquet kernels when launches come one at a time, from one thread.
racecheck: export OMP_NUM_THREADS = 1
racecheck: TOOL_OPTIONS = --force-synchronization-limit 1
memcheck: TOOL_OPTIONS = --padding 256

# Only our own kernels are checked, and CuPy raises the errors of CUDA's calls.
$(SANITIZER_TOOLS):
	GPU_ENCODINGS_TARGETS=gpu $(SANITIZER) --tool $@ --error-exitcode 1 --launch-timeout 0 \
		--kernel-name 'regex=^ge_' --report-api-errors no $(TOOL_OPTIONS) \
		$(BIN)/python -m pytest -q tests/robustness/test_sanitized.py $(ARGS)

check-install: | $(BIN)/uv
	.ci/check-install

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(INSTALL_WITH_pip) uv

# The file .venv/with-a+b records that the extras a and b are installed.
.venv/with-%: pyproject.toml | $(BIN)/$(INSTALLER)
	$(INSTALL_WITH_$(INSTALLER)) --editable ".[$$(echo $* | tr + ,)]"
	touch $@
