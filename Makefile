# `make demo` and `make test` set up .venv first. EXTRA picks swizgen's extra: by default the one
# for the CUDA that nvidia-smi reports, or nvrtc where there is no driver for CUDA 12 or later.
PYTHON ?= python3
VENV ?= .venv
CUDA := $(firstword $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version *: *\([0-9]*\).*/\1/p'))
EXTRA ?= $(if $(filter-out 10 11,$(CUDA)),$(if $(filter 12,$(CUDA)),cuda12,cuda13),nvrtc)
TOOLS ?= dev,references
PYTORCH ?= 2.13.0

BIN := $(VENV)/bin
READY := $(VENV)/.installed-$(EXTRA)

.PHONY: demo test lint test-cuda12 test-pytorch test-languages test-extras generated

demo: $(READY)
	$(BIN)/swizgen solve examples/attention-96.toml
	$(BIN)/swizgen prove --dtype f16 --tile 64x64 --chunk float4 --swizzle-size 128
	$(BIN)/swizgen emit --kernel transpose --dtype f16 -o out
	@echo "The last three steps run the kernel. With no GPU they say so and are skipped."
	$(BIN)/swizgen verify --kernel transpose --dtype f16 || [ $$? = 3 ]
	$(BIN)/swizgen bench --kernel transpose --dtype f16 || [ $$? = 3 ]
	$(BIN)/swizgen bench --kernel transpose --dtype f16 --size 8191x8193 || [ $$? = 3 ]

test: $(READY)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadgroup $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The oldest PyTorch pins the oldest NVRTC, 12.4.
test-cuda12:
	$(MAKE) test VENV=.venv-cuda12 EXTRA=cuda12 TOOLS=dev BESIDE=torch==2.6.0 \
		ARGS="tests/kernels/test_compile*.py tests/trace/test_platforms.py tests/ops/test_torch_on_cpu.py \
		tests/record/test_running.py"

test-pytorch:
	$(MAKE) test VENV=.venv-torch-$(PYTORCH) EXTRA=nvrtc TOOLS=dev BESIDE=torch==$(PYTORCH) \
		ARGS="tests/ops/test_torch_on_cpu.py tests/emit/test_triton_matmul.py"

test-languages:
	$(MAKE) test VENV=.venv-languages EXTRA=nvrtc TOOLS=dev \
		BESIDE="numba-cuda nvidia-nvvm nvidia-cutlass-dsl" ARGS=tests/fix/test_libraries.py

test-extras:
	$(MAKE) test ARGS=tests/resolve_extras.py

generated: $(READY)
	$(BIN)/python -c "from swizgen.api.emit import emit_standard; emit_standard('generated')"

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$(TOOLS),$(EXTRA)]" $(BESIDE)
	touch $@
