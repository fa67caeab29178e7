# The benchmark of files, and what their interop tests need.

.PHONY: bench-files need-strace
bench-files: $(MODULE) $(PYTHON_READY)
	$(WITH_MODULE) $(PYTHON) bench/files.py $(ARGS)

interop: need-strace
need-strace:
	$(call need,strace)
