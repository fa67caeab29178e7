# The Python peers that tests and benchmarks compare with. A target that runs $(PYTHON) depends on
# $(PYTHON_READY).

PEERS := numpy jax einops safetensors transformers peft huggingface_hub pytest scikit-learn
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

checkpoints: $(PYTHON_READY)
	$(PYTHON) examples/checkpoints/train.py
