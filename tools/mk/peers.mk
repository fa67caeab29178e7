# The Python peers that tests and benchmarks compare with. A target that runs $(PYTHON) depends on
# $(PYTHON_READY).

PEERS := numpy jax einops safetensors transformers peft huggingface_hub pytest scikit-learn onnx onnxruntime
PYTHON := $(abspath $(TOOLS))/python/bin/python

PYTHON_READY := $(call stamp,python,$(PEERS))

$(PYTHON_READY):
ifdef HAVE_MICROMAMBA
	tools/conda-env $(@D) python=3.12 pytorch-cpu matplotlib-base $(PEERS)
else
	$(call pip_env,$(@D),torch matplotlib $(PEERS))
endif
	touch $@

.PHONY: interop checkpoints
interop: $(MODULE) $(PYTHON_READY)
	$(call need,strace)
	$(WITH_MODULE) $(PYTHON) -m pytest $(ARGS)

checkpoints: $(MODULE) $(PYTHON_READY)
	$(PYTHON) -c 'import numpy, sklearn.datasets as sets; digits = sets.load_digits(); numpy.savez("$(BUILD)/digits.npz", images=digits.images, labels=digits.target)'
	$(WITH_MODULE) $(LUA) examples/checkpoints/train.lua $(BUILD)/digits.npz examples/checkpoints
	$(PYTHON) examples/checkpoints/seeker.py

# The other libraries that load what we write. $(PYTHON) has nearly all that they need. Tests find them through $LOADERS.

LOADER_PACKAGES := sentence-transformers diffusers importlib_metadata zipp
LOADERS_READY := $(call stamp,loaders,$(LOADER_PACKAGES))

$(LOADERS_READY): | $(PYTHON_READY)
	@echo "  pip   $(LOADER_PACKAGES)"
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --target $(@D) --no-deps $(LOADER_PACKAGES)
	touch $@

interop: export LOADERS := $(dir $(LOADERS_READY))
interop: $(LOADERS_READY)

# conda-forge's `onnx` is older, and two of its node tests expect what ONNX Runtime does not give. PyTorch's newer
# exporter needs the other two.

ONNX_PACKAGES := onnx==1.24.0 onnxscript==0.7.2 onnx_ir==1.2.0
ONNX_READY := $(call stamp,onnx,$(ONNX_PACKAGES))

$(ONNX_READY): | $(PYTHON_READY)
	@echo "  pip   $(ONNX_PACKAGES)"
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --target $(@D) --no-deps $(ONNX_PACKAGES)
	touch $@

interop: export PYTHONPATH := $(dir $(ONNX_READY))
interop: $(ONNX_READY)

# GGUF's peers, for `make interop` and `make bench-gguf`.

# conda-forge's `gguf` is older, and rounds ties in Q4_0 otherwise than this one and llama.cpp do.
GGUF_PACKAGE := gguf==0.19.0
GGUF_READY := $(call stamp,python,$(GGUF_PACKAGE))

$(GGUF_READY): $(PYTHON_READY)
	$(PYTHON) -m pip install --quiet $(GGUF_PACKAGE)
	touch $@

LLAMA_PACKAGE := llama.cpp=*=cpu*
LLAMA_READY := $(call stamp,llama,$(LLAMA_PACKAGE))

$(LLAMA_READY):
	tools/conda-env $(@D) '$(LLAMA_PACKAGE)'
	touch $@

interop bench-gguf: export LLAMA_BIN := $(dir $(LLAMA_READY))bin
interop: $(GGUF_READY) $(LLAMA_READY)

.PHONY: bench-gguf
bench-gguf: $(MODULE) $(PYTHON_READY) $(LLAMA_READY)
	$(WITH_MODULE) $(PYTHON) tools/bench/quantize.py

# mergekit, which `statepack merge` is tested and timed against. It comes from PyPI into a folder of its own, without
# the dependencies that $(PYTHON) has or that merging does not use. Tests find it through $MERGEKIT.

MERGEKIT_PACKAGE := mergekit==0.1.5
MERGEKIT_NEEDS := pydantic immutables
MERGEKIT_READY := $(call stamp,mergekit,$(MERGEKIT_PACKAGE) $(MERGEKIT_NEEDS))

$(MERGEKIT_READY): | $(PYTHON_READY)
	@echo "  pip   $(MERGEKIT_PACKAGE) $(MERGEKIT_NEEDS)"
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --target $(@D) --no-deps $(MERGEKIT_PACKAGE)
	$(PYTHON) -m pip install --quiet --target $(@D) $(MERGEKIT_NEEDS)
	touch $@

interop bench-merge: export MERGEKIT := $(dir $(MERGEKIT_READY))
interop bench-merge: export STATEPACK := $(abspath $(COMMAND))
interop: $(MERGEKIT_READY) $(COMMAND)

.PHONY: bench-merge
bench-merge: $(MODULE) $(COMMAND) $(MERGEKIT_READY)
	$(PYTHON) tools/bench/merge.py $(ARGS)
