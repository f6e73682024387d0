# Every target first installs what it needs: Debian packages, and Python packages into .venv.

BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
WINDOWS_BUILD ?= $(BUILD)-windows
FUZZ ?= arrays cache_entry http_body image model
FUZZ_SECONDS ?= 60
PYTHON := $(CURDIR)/.venv/bin/python
# Name a Python of the same version that has pyproject.toml's "torch" group, to spare its download.
TORCH_PYTHON ?= $(PYTHON)
DEPENDENTS_PYTHON ?= $(abspath $(BUILD))/dependents/bin/python

export PYTHONPATH := $(abspath $(BUILD))/python
export TRITON_FOLDER := $(abspath $(BUILD))/triton
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# For pip's builds, which ccache serves only if their flags are the same.
export CMAKE_ARGS := $(CMAKE_FLAGS)

CONFIGURE := cmake -S . -G Ninja --log-level=NOTICE -DHEADRACE_TESTS=ON -DPython_EXECUTABLE=$(PYTHON)
# The libraries look for NVIDIA's wheels up to two folders above their own, as once installed.
LINK_NVIDIA_WHEELS := find $(CURDIR)/.venv/lib -maxdepth 3 -name nvidia \
  -exec ln -sfn {} $(BUILD)/nvidia ';' -exec ln -sfn {} $(BUILD)/python/nvidia ';'
CPP_FILES = $(shell find bench examples include python src tests -regex '.*\.\(cpp\|h\|cuh?\|glsl\)')
FOLD_SKIPS := awk -f tools/fold_skips.awk

SHELL := bash
.SHELLFLAGS := -o pipefail -c
.NOTPARALLEL:
.PHONY: help demo package build configure torch test lint format bench bench-gpu gpu-pack clean \
        test-full test-slow test-sanitized test-cpu-only test-install test-models \
        test-conformance test-tools test-threads test-dependents test-bindings old-onnx docs test-server bench-serve \
        triton test-triton bench-triton \
        test-neon test-scale test-fuzz wheel portable-wheels test-portable chart \
        test-vulkan windows lint-windows test-windows bench-windows

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

# This builds the engine and its binding alone. The other targets add the rest to the same folder.
demo: ## Run two trained models
	@tools/setup.sh build demo
	$(CONFIGURE) -B $(BUILD) -DHEADRACE_PYTHON=ON \
	  $(if $(wildcard $(BUILD)/build.ninja),,-DHEADRACE_SERVER=OFF) $(CMAKE_FLAGS)
	@$(LINK_NVIDIA_WHEELS)
	@tools/build_time.sh $(BUILD) $(JOBS) headrace_module
	cmake --build $(BUILD) --target headrace_module
	@$(PYTHON) examples/digits/classify.py
	@echo
	@$(PYTHON) examples/sentence_search.py

configure:
	@tools/setup.sh build
	$(CONFIGURE) -B $(BUILD) -DHEADRACE_PYTHON=ON -DHEADRACE_SERVER=ON $(CMAKE_FLAGS)
	@$(LINK_NVIDIA_WHEELS)

package: configure ## Build the library, the command and the Python package
	cmake --build $(BUILD) --target headrace_python

wheel: ## Build a wheel for this Python and system, into dist
	@tools/setup.sh build
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist .

portable-wheels: ## Build wheels for every Python and any Linux with glibc 2.28, into dist
	@tools/setup.sh build portable
	tools/portable_wheels.sh dist

CONFIGURE_WINDOWS := $(CONFIGURE) -B $(WINDOWS_BUILD) --toolchain cmake/windows.cmake \
  -DHEADRACE_PYTHON=ON $(CMAKE_FLAGS)

windows: ## Cross-build a wheel, and a zip file of the command and the DLLs, into dist
	@tools/setup.sh build
	@tools/windows/setup.sh build
	$(CONFIGURE_WINDOWS) $(if $(wildcard $(WINDOWS_BUILD)/build.ninja),,-DHEADRACE_TESTS=OFF)
	cmake --build $(WINDOWS_BUILD) --target headrace_python
	tools/windows/wheel.sh $(WINDOWS_BUILD) dist

test-tools:
	@tools/setup.sh test

build: test-tools configure ## Build those and the C++ tests
	cmake --build $(BUILD)

torch:
	@$(if $(filter $(PYTHON),$(TORCH_PYTHON)),tools/setup.sh torch)

test: build old-onnx ## Run the C++ and Python tests; those that need a GPU are skipped without one
	$(BUILD)/bin/headrace_tests --gtest_brief=1 --gtest_shuffle | $(FOLD_SKIPS)
	$(PYTHON) -m pytest --quiet --numprocesses $(JOBS)
	$(WITH_OLD_ONNX) -m pytest --quiet tests/python/operators/test_node_cases.py -k pytorch-

lint: build ## Check with clang-format, ruff, mypy and clang-tidy, and what each layer includes
	@tools/setup.sh lint
	$(PYTHON) tools/check_layers.py
	@clang-format-19 --dry-run --Werror $(CPP_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) -m mypy tools/check_layers.py
	@tools/tidy.sh $(BUILD) $(JOBS) $(filter %.cpp,$(CPP_FILES))

lint-windows: ## Check that base/os compiles for Windows
	@tools/setup.sh build
	@tools/windows/setup.sh compiler
	find src/base/os -name '*.cpp' -not -path '*/linux/*' | xargs -n 4 -P $(JOBS) \
	  .venv/windows/compiler/bin/x86_64-w64-mingw32-g++ -fsyntax-only -std=c++20 -Wall -Wextra -Werror \
	  -DWIN32_LEAN_AND_MEAN -Iinclude -Isrc

format: ## Format the C++ and Python files
	@tools/setup.sh lint
	@clang-format-19 -i $(CPP_FILES)
	$(PYTHON) -m ruff format

docs: build ## Bring the list in docs/operators.md up to date
	$(PYTHON) tests/python/operators/test_documentation.py

chart: ## Bring the README's chart and figures up to date with docs/performance.md
	python3 tools/headline.py

test-full: test test-threads test-slow test-conformance test-sanitized test-fuzz test-vulkan test-cpu-only test-neon test-install test-portable test-models test-dependents test-bindings test-server test-triton test-scale test-windows ## Run every test

test-slow: build ## Run the C++ tests that take minutes, such as compiling every CUDA kernel
	$(BUILD)/bin/headrace_tests --gtest_brief=1 --gtest_also_run_disabled_tests \
	  --gtest_filter='*DISABLED_*:-*ulkan*' | $(FOLD_SKIPS)

# The last onnx that ships the PyTorch suites.
OLD_ONNX := $(abspath $(BUILD))/onnx-1.23
WITH_OLD_ONNX := PYTHONPATH=$(OLD_ONNX):$(PYTHONPATH) $(PYTHON)

old-onnx: test-tools
	@[ -d $(OLD_ONNX)/onnx ] || $(PYTHON) -m pip install --quiet --no-deps --target $(OLD_ONNX) 'onnx==1.23.*'

test-conformance: build old-onnx ## Compile every conformance case's CUDA kernels, and score against ONNX Runtime
	$(PYTHON) -m pytest --quiet --numprocesses $(JOBS) --full tests/python/operators/test_cuda_kernels.py
	$(PYTHON) tests/python/operators/score.py
	$(WITH_OLD_ONNX) -m pytest --quiet --full tests/python/operators/test_node_cases.py \
	  tests/python/operators/test_cuda_kernels.py::test_the_pytorch_suites_compile
	$(WITH_OLD_ONNX) tests/python/operators/score.py

test-sanitized: configure ## Run the C++ tests under AddressSanitizer and UBSan
	$(CONFIGURE) -B $(BUILD)/sanitized -DHEADRACE_SANITIZE=address,undefined $(CMAKE_FLAGS)
	cmake --build $(BUILD)/sanitized --target headrace_tests
	@# The CUDA driver maps memory where AddressSanitizer would keep a gap.
	ASAN_OPTIONS=protect_shadow_gap=0 \
	  $(BUILD)/sanitized/bin/headrace_tests --gtest_brief=1 --gtest_shuffle | $(FOLD_SKIPS)

test-fuzz: package test-tools ## Fuzz each parser for FUZZ_SECONDS, under AddressSanitizer and UBSan
	@tools/setup.sh fuzz
	tests/fuzz/build.sh $(BUILD)/fuzz $(FUZZ)
	$(PYTHON) tests/fuzz/make_seeds.py $(BUILD)/fuzz/seeds
	for target in $(FUZZ); do tests/fuzz/run.sh $(BUILD)/fuzz $$target $(FUZZ_SECONDS) || exit; done

test-threads: configure ## Load, run and drop models from 16 threads, in 200 processes under ThreadSanitizer
	$(CONFIGURE) -B $(BUILD)/thread -DHEADRACE_SANITIZE=thread $(CMAKE_FLAGS)
	cmake --build $(BUILD)/thread --target headrace_tests
	$(BUILD)/thread/bin/headrace_tests --gtest_brief=1 --gtest_filter='*Running*cpu:SharedThreads.*'
	$(BUILD)/thread/bin/headrace_tests --gtest_brief=1 --gtest_filter='*SixteenThreads*cpu' \
	  --gtest_repeat=200 | tail -n 20

test-server: package ## Run the server's tests, with a minute's soak, under each sanitizer
	@tools/setup.sh test server
	$(PYTHON) -m pytest --quiet --full tests/python/server/test_endurance.py -k 64_clients
	$(CONFIGURE) -B $(BUILD)/sanitized -DHEADRACE_SANITIZE=address,undefined $(CMAKE_FLAGS)
	$(CONFIGURE) -B $(BUILD)/thread -DHEADRACE_SANITIZE=thread $(CMAKE_FLAGS)
	for folder in $(abspath $(BUILD))/{sanitized,thread}; do \
	  cmake --build $$folder --target headrace_cli && \
	  HEADRACE_COMMAND=$$folder/bin/headrace \
	  TSAN_OPTIONS=ignore_interceptors_accesses=1:suppressions=$(CURDIR)/tests/python/server/races_in_libraries.txt \
	  $(PYTHON) -m pytest --quiet --full tests/python/server \
	    -k 'not (transformers or minilm or rolling or cuda or gpu)' || exit; \
	done

triton:
	bench/server/install_triton.sh $(TRITON_FOLDER)

test-triton: package test-tools triton ## Run one suite of Python models on headrace and on a real Triton
	$(PYTHON) -m pytest --quiet tests/python/server/test_python_models.py

VULKAN_TOOLS := $(CURDIR)/.venv/vulkan
# The validation layers need the libstdc++ that comes with them.
VALIDATED := LD_PRELOAD=$(VULKAN_TOOLS)/lib/libstdc++.so.6 \
  VK_ADD_LAYER_PATH=$(VULKAN_TOOLS)/share/vulkan/explicit_layer.d \
  VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_VALIDATE_SYNC=1 VK_LAYER_REPORT_FLAGS=error \
  VK_LAYER_DEBUG_ACTION=VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK
test-vulkan: build ## Run every suite on Vulkan in software, and compile the tuned shaders for AMD cards
	@tools/setup.sh radv
	$(BUILD)/bin/headrace_tests --gtest_brief=1 --gtest_also_run_disabled_tests --gtest_filter='*ulkan*' | $(FOLD_SKIPS)
	$(VALIDATED) $(PYTHON) -m pytest --quiet --numprocesses $(JOBS) --vulkan -k vulkan
	tests/vulkan/check_spills.sh $(BUILD)

test-cpu-only: ## Build without CUDA and run the C++ tests
	@tools/setup.sh build
	$(CONFIGURE) -B $(BUILD)/cpu-only -DHEADRACE_CUDA=OFF -DHEADRACE_VULKAN=OFF $(CMAKE_FLAGS)
	cmake --build $(BUILD)/cpu-only
	$(BUILD)/cpu-only/bin/headrace_tests --gtest_brief=1 --gtest_shuffle | $(FOLD_SKIPS)
	$(BUILD)/cpu-only/bin/headrace info | grep 'built without CUDA'

# The Cortex-A72 has no dot product of bytes, so only those are tested again on it.
ON_ARM := qemu-aarch64 -L /usr/aarch64-linux-gnu
test-neon: ## Cross-compile the CPU back end for Arm, and run its tests under qemu
	@tools/setup.sh build neon
	cmake -S tests/neon -G Ninja --log-level=WARNING -B $(BUILD)/neon $(CMAKE_FLAGS)
	cmake --build $(BUILD)/neon
	$(ON_ARM) -cpu neoverse-n1 $(BUILD)/neon/bin/neon_tests --gtest_brief=1 \
	  --gtest_filter='-*cuda*:*ulkan*:CpuInstructionSets.*:*Forked*' | $(FOLD_SKIPS)
	$(ON_ARM) -cpu cortex-a72 $(BUILD)/neon/bin/neon_tests --gtest_brief=1 --gtest_filter='*cpu*int8_*' | $(FOLD_SKIPS)

test-windows: build windows ## Run the C++, C and Python tests of the Windows build under wine
	@tools/windows/setup.sh test
	$(CONFIGURE_WINDOWS)
	cmake --build $(WINDOWS_BUILD)
	WINDOWS_BUILD=$(abspath $(WINDOWS_BUILD)) tests/windows/run.sh | $(FOLD_SKIPS)

test-install: package test-tools ## Install the wheel, and the last commit, into clean environments and use them
	$(PYTHON) -m pytest --quiet --full tests/python/package/test_install.py

test-portable: package portable-wheels ## Test the portable wheels in Debian 11, also with glibc 2.28
	@tools/setup.sh old_system
	WHEELS=$(CURDIR)/dist $(PYTHON) -m pytest --quiet tests/python/package/test_portable.py

test-scale: package test-tools ## Kill a Ray worker mid-job, and restart servers behind HAProxy
	@tools/setup.sh scale
	$(PYTHON) -m pytest --quiet --full tests/python/package/test_ray.py tests/python/server/test_deployment.py

test-models: package test-tools torch ## Compare full-size models with PyTorch
	$(TORCH_PYTHON) -m pytest --full -m full --ignore tests/python/operators/test_cuda_kernels.py \
	  -k 'not (test_install or test_ray or test_deployment or 64_clients)'
	$(PYTHON) -m pytest --quiet tests/python/models/test_scikit_learn.py

test-dependents: package test-tools ## Run libraries that depend on ONNX Runtime, on it and on headrace
	[ -e $(DEPENDENTS_PYTHON) ] || $(PYTHON) -m venv $(BUILD)/dependents
	$(PYTHON) -m pip --python $(DEPENDENTS_PYTHON) install --quiet --group dependents
	DEPENDENTS_PYTHON=$(DEPENDENTS_PYTHON) $(PYTHON) -m pytest tests/python/onnxruntime_api/test_dependents.py

test-bindings: package ## Run ONNX Runtime's Java, C# and Node bindings, on it and on headrace
	@tools/setup.sh test bindings
	tests/bindings/build.sh $(BUILD)/bindings
	BINDINGS=$(abspath $(BUILD))/bindings $(PYTHON) -m pytest tests/python/onnxruntime_api/test_bindings.py

bench: package torch ## Time headrace against its peers, on the CPU and on the GPU if there is one
	$(TORCH_PYTHON) bench/cpu/speed.py $(ARGS)
	$(TORCH_PYTHON) bench/cpu/compiling.py
	$(TORCH_PYTHON) bench/cpu/generation.py $(BUILD)/smol-int4
	$(TORCH_PYTHON) bench/cpu/decoder_loading.py $(BUILD)/smol-fp32
	$(TORCH_PYTHON) bench/python/call_overhead.py
	@if $(BUILD)/bin/headrace info | grep '^cuda:'; then $(TORCH_PYTHON) bench/cuda/speed.py; fi

bench-gpu: package torch ## Time headrace against PyTorch on the GPU
	$(TORCH_PYTHON) bench/cuda/speed.py $(ARGS)
	$(TORCH_PYTHON) bench/cuda/wide.py
	$(TORCH_PYTHON) bench/cuda/calls.py
	$(TORCH_PYTHON) bench/cuda/quantized.py
	$(TORCH_PYTHON) bench/cuda/decoding.py --alone
	$(TORCH_PYTHON) bench/vulkan/speed.py
	$(TORCH_PYTHON) bench/vulkan/four_bits.py

bench-serve: package ## Time the server, on the CPU and on the GPU if there is one
	@tools/setup.sh bench
	$(PYTHON) bench/server/speed.py cpu $(ARGS)
	@if $(BUILD)/bin/headrace info | grep '^cuda:'; then \
	  $(MAKE) torch && $(TORCH_PYTHON) bench/server/speed.py gpu $(ARGS); fi

bench-windows: package windows torch ## Time the Windows build under wine, beside ONNX Runtime's and our Linux one
	@tools/windows/setup.sh test
	$(TORCH_PYTHON) bench/cpu/windows.py --build $(WINDOWS_BUILD) $(ARGS)

bench-triton: package triton ## Time a Python model on headrace and on a real Triton
	@tools/setup.sh bench
	$(PYTHON) bench/server/against_triton.py $(ARGS)

gpu-pack: build ## Pack the library, tests and benchmark for a GPU machine with no network
	tools/gpu_pack.sh $(ARGS)

clean: ## Remove what was built
	rm -rf $(BUILD) $(WINDOWS_BUILD)
