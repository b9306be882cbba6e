PYTHON ?= python3
BIN := .venv/bin

.PHONY: tune test lint drivers mesa stress models lowest

tune: .venv/.base
	$(BIN)/cltune conv2d --input 1x14x14x256 --filter 256x3x3 --pad 1 --const-weights --time 45s --table tuned/table.json

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

stress: .venv/.dev drivers mesa models lowest
	$(BIN)/python -m tests.stress.faults
	$(BIN)/python -m tests.stress.readers
	$(BIN)/python -m tests.stress.kernels
	CLTUNE_EXAMPLES=2 $(BIN)/pytest --numprocesses auto tests/ops tests/drivers/test_other_drivers.py
	CLTUNE_STRESS=1 $(BIN)/pytest --numprocesses auto tests/tflite
	$(BIN)/python -m tests.stress.profiles
	$(BIN)/python -m tests.stress.bundles
	$(BIN)/python -m tests.stress.bundles --table results/nvidia-h100-80gb-hbm3.json --profile mali
	CLTUNE_STRESS=1 $(BIN)/pytest tests/native/test_format.py tests/native/test_language.py
	$(BIN)/python -m tests.stress.onnx_cases
	CLTUNE_STRESS=1 $(BIN)/pytest -s tests/remote tests/measure/test_heat.py -k "fuzz or kills or slows"
	CLTUNE_STRESS=1 $(BIN)/pytest tests/graph tests/language tests/energy tests/measure/test_governor.py tests/drivers/test_recordings.py
	CLTUNE_STRESS=1 $(BIN)/pytest tests/libraries -k real_library
	$(BIN)/python -m tests.stress.compilers
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python -m benchmarks.mesa --check --acl .drivers/sources/acl $(if $(LLAMA),--llama $(LLAMA))

models: .venv/.dev .drivers/models/minilm.onnx .drivers/models/whole .drivers/mediapipe
	$(BIN)/python -m tests.stress.tflite_models .drivers/mediapipe/mediapipe/modules/*/*.tflite --bundle \
		--picture .drivers/models/whole/photograph.npy
	$(BIN)/python -m tests.stress.whole_models .drivers/models/whole
	$(BIN)/python -m tests.stress.models .drivers/models/*.onnx
	$(BIN)/python -m tests.stress.sizes .drivers/models/minilm.onnx sequence_length=1..512
	$(BIN)/python -m tests.stress.sizes .drivers/models/sized/whisper-decoder.onnx sequence=1..448 --bundle-step 8
	$(BIN)/python -m tests.stress.sizes .drivers/models/sized/whisper-decoder-past.onnx sequence=1..4 past=0..100 --bundle-step 8
	$(BIN)/python -m tests.stress.sizes .drivers/models/sized/unet.onnx height=1..64 width=1..64 --bundle-step 8
	$(BIN)/python -m tests.stress.sizes .drivers/models/sized/unet-resizing.onnx height=1..64 width=1..64 --bundle-step 8

# The tests with the oldest release that pyproject.toml allows of each dependency. pip cannot choose those, and uv can.
LOWEST_TESTS ?= tests
lowest:
	set -e; venv=$$(mktemp -d); trap 'rm -rf $$venv' EXIT; \
	$(PYTHON) -m venv $$venv; $$venv/bin/pip install --quiet uv; \
	$$venv/bin/uv pip compile --quiet --python $$venv --resolution lowest-direct --no-deps --output-file $$venv/lowest.txt \
		--extra fleet --extra gguf --extra onnx --extra report --extra tflite pyproject.toml; \
	$$venv/bin/pip install --quiet --requirement $$venv/lowest.txt --editable '.[test]'; \
	$$venv/bin/pytest $(LOWEST_TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Intel's CPU runtime, for the tests of the paths that mobile GPUs take. It is 870 MB and has its own licence.
drivers: .drivers/intel/lib/libintelocl.so .drivers/mesa/sid/.done .drivers/sources .drivers/formats

# Mesa's llvmpipe, and its compilers for Adreno and Mali: 3 GB. Only the last is built, and `drivers` does without it.
# With LLAMA set to a folder of llama.cpp's source, `stress` compiles its kernels too.
mesa: .drivers/mesa/sid/.done .drivers/mesa/root/.done

.drivers/mesa/%/.done:
	benchmarks/mesa/setup .drivers/mesa $*

# Real networks as ONNX files, 1.5 GB. TORCH may name the bin directory of an environment that has these packages.
TORCH ?= .drivers/torch/bin
.drivers/models/minilm.onnx: | $(TORCH)/hf
	$(TORCH)/python benchmarks/architectures.py $(@D)
	$(TORCH)/hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx --local-dir $(@D)/minilm
	mv $(@D)/minilm/onnx/model.onnx $@

.drivers/models/sized: | $(TORCH)/hf
	$(TORCH)/pip install --quiet --target .drivers/transformers-4 transformers==4.46.3
	PYTHONPATH=.drivers/transformers-4 $(TORCH)/python benchmarks/free_sizes.py $@

# A release of MediaPipe whose wheel holds its TFLite models.
.drivers/mediapipe: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --no-compile --target $@ mediapipe==0.10.14

.drivers/models/whole: | .drivers/models/sized
	$(TORCH)/pip install --quiet onnxruntime scikit-image sympy
	PYTHONPATH=.drivers/transformers-4 $(TORCH)/python benchmarks/whole_models.py $@

.drivers/torch/bin/hf:
	$(PYTHON) -m venv .drivers/torch
	.drivers/torch/bin/pip install --quiet torch torchvision transformers onnx

# Debian 13's adbd with its libraries, for the tests of --remote adb.
.drivers/adbd:
	tests/remote/unpack_adbd.sh $@

# Debian 13's sources of Compute Library and CLBlast, for the tests of their kernels.
.drivers/sources:
	tests/libraries/unpack_sources.sh $@

# conda-forge's PoCL, for the tests of command buffers. It is 500 MB.
.drivers/pocl:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge pocl-cpu=7.1

# Kernel Tuner's package, for its schema of the T4 format.
.drivers/formats: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --no-compile --target $@ kernel_tuner

.drivers/intel/lib/libintelocl.so:
	$(PYTHON) -m venv .drivers/intel
	.drivers/intel/bin/pip install --quiet intel-opencl-rt intel-cmplr-lib-rt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.base
