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
	$(WITH_MODULE) $(PYTHON) bench/quantize.py
