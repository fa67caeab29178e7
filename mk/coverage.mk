# `make coverage` counts the lines of src/ and lua/ that the specs and the host tests run. Fuzzers do not count.

COVERAGE_BUILD := $(BUILD)-coverage
LEAST_COVERAGE := 95

# That one moves gigabytes, which takes unoptimized kernels many minutes.
COVERED_SPECS = $(filter-out spec/peaks_spec.lua,$(wildcard spec/*_spec.lua))

WITH_COVERAGE = OMP_WAIT_POLICY=passive LINE_LOG=$(abspath $(COVERAGE_BUILD))/lines.log \
  LUA_INIT='package.loadlib("$(abspath $(COVERAGE_BUILD))/line-hook.so", "luaopen_linehook")()' \
  $(MAKE) BUILD=$(COVERAGE_BUILD) CC="$(if $(findstring gcc,$(CC)),$(CC),gcc)" CFLAGS="-O0 --coverage" \
  KERNEL_CFLAGS="$(filter-out -O%,$(KERNEL_CFLAGS))"

.PHONY: coverage
coverage: $(COVERAGE_BUILD)/line-hook.so
	$(call need,python3)
	find $(COVERAGE_BUILD) \( -name '*.gcda' -o -name lines.log \) -delete
	+$(WITH_COVERAGE) test TEST_THREADS=3 SPEC="$(COVERED_SPECS)"
	+$(WITH_COVERAGE) test-host HOST_WAYS=loaded
	python3 tools/coverage.py $(COVERAGE_BUILD) luac$(LUA_VERSION) $(LEAST_COVERAGE)

$(COVERAGE_BUILD)/line-hook.so: tools/line-hook.c
	@mkdir -p $(@D)
	$(CC) -O2 -shared -fPIC $(LUA_CFLAGS) -o $@ $<
