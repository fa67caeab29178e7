# Benchmarks. ARGS picks groups or rows, as in ARGS="map soup/swarm". ISA=avx2 holds both sides to AVX2.

HELD_TO_avx2 := STATEPACK_ISA=avx2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 \
  XLA_FLAGS=--xla_cpu_max_isa=AVX2

.PHONY: bench bench-files
bench: $(MODULE) $(PYTHON_READY)
	$(call need,luajit)
	$(WITH_MODULE) $(HELD_TO_$(ISA)) LUA=$(LUA) $(PYTHON) bench/run.py $(ARGS)

bench-files: $(MODULE) $(PYTHON_READY)
	$(WITH_MODULE) $(PYTHON) bench/files.py $(ARGS)
