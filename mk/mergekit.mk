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
	$(PYTHON) bench/merge.py $(ARGS)
