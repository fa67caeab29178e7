# The specs. SPEC=FILES runs only those, and ARGS goes to busted.

# An odd count, so that work does not divide evenly.
TEST_THREADS ?= 1 3

.PHONY: test spec sanitize .sanitizer-preload
test: $(MODULE)
	$(WITH_MODULE) tools/run-specs "$(ISAS)" "$(TEST_THREADS)" $(ARGS) $(SPEC)

spec: $(MODULE)
	$(WITH_MODULE) $(LUA) tools/busted.lua $(ARGS) $(SPEC)

SANITIZE_BUILD := $(BUILD)-sanitize
SANITIZE_CFLAGS := -O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all

# Specs ask for impossible amounts of memory, and expect an error. gcc 12's leak check misjudges where a loaded
# module's thread-local variables lie, and then crashes, so it is not told of them. KERNEL_CFLAGS is without its -O3,
# at which instrumented kernels take minutes to compile.
SANITIZED_MAKE = \
	SANITIZER_PRELOAD="$$(gcc -print-file-name=libasan.so):$(abspath $(SANITIZE_BUILD))/unpreload.so" \
	ASAN_OPTIONS=detect_leaks=1:allocator_may_return_null=1:intercept_tls_get_addr=0:exitcode=99 \
	UBSAN_OPTIONS=print_stacktrace=1:exitcode=99 SANITIZED_LUA=$$(command -v $(LUA)) \
	  $(MAKE) CC="$(if $(findstring gcc,$(CC)),$(CC),gcc)" BUILD=$(SANITIZE_BUILD) \
	  CFLAGS="$(SANITIZE_CFLAGS)" TEST_THREADS=3 \
	  KERNEL_CFLAGS="$(filter-out -O%,$(KERNEL_CFLAGS))" LUA=$(CURDIR)/tools/sanitized-lua

.sanitizer-preload: $(SANITIZE_BUILD)/unpreload.so

sanitize: .sanitizer-preload
	+$(SANITIZED_MAKE) test

$(SANITIZE_BUILD)/unpreload.so: tools/unpreload.c
	@mkdir -p $(@D)
	$(CC) -shared -fPIC -o $@ $<

# `make fuzz-api` makes CALLS random calls under the sanitizers, in rounds from SEED on, and `make fuzz-api-plain`
# does so on the ordinary build. TRACE=1 prints each call before it is made. Both need Lua 5.4.

CALLS := 20000
SEED := 1

.PHONY: fuzz-api fuzz-api-plain
fuzz-api: .sanitizer-preload
	+$(SANITIZED_MAKE) fuzz-api-plain

# Random strings serve as paths, so it runs in a folder of its own.
fuzz-api-plain: $(MODULE)
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && cd "$$folder" && \
	  export LUA_PATH="$(CURDIR)/?.lua" OMP_WAIT_POLICY=passive && \
	  $(WITH_MODULE) $(LUA) $(CURDIR)/spec/fuzz/api/main.lua $(CALLS) $(SEED)

# `make sanitize-lowered` runs the specs and the API fuzzer under the sanitizers, with every size threshold so low
# that their tiny tensors take the paths of large ones: see src/base/thresholds.h. `make spec-lowered` is quicker,
# and has no sanitizers. Both leave out the specs tagged #large, which reach those paths anyway, and those tagged #once.

LOWERED := BUILD=$(BUILD)-lowered CPPFLAGS="$(CPPFLAGS) -DSP_LOWER_THRESHOLDS" ARGS="--exclude-tags=large,once $(ARGS)"

# Nearly every call wakes the workers. With more of them than cores, spinning ones would take each other's turns.
WITH_WORKERS := OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive

.PHONY: spec-lowered sanitize-lowered .sanitize-all
spec-lowered:
	+$(WITH_WORKERS) $(MAKE) $(LOWERED) spec

# One instruction set will do, since the paths are chosen outside the kernels, which take longest to compile.
sanitize-lowered:
	+$(WITH_WORKERS) $(MAKE) $(LOWERED) ISAS=base .sanitize-all

.sanitize-all: .sanitizer-preload
	+$(SANITIZED_MAKE) spec
	+$(SANITIZED_MAKE) fuzz-api-plain

# `make test-quota` tries the reading of a container's processor quota.

.PHONY: test-quota
test-quota:
	rm -rf $(BUILD)/quota && mkdir -p $(BUILD)/quota
	$(CC) $(CFLAGS) $(REQUIRED_CFLAGS) -Wall -Wextra -o $(BUILD)/quota/test spec/base/quota_test.c src/base/quota.c
	$(BUILD)/quota/test $(BUILD)/quota

# `make fuzz` runs each libFuzzer target in spec/fuzz/ for SECONDS from SEED, and `make fuzz-NAME` runs one.
# What they learn, and any input that breaks one, stays in $(FUZZ). To replay: $(FUZZ)/NAME INPUT.

SECONDS := 5
FUZZ := $(BUILD)-fuzz
FUZZ_TARGETS := $(filter-out support,$(basename $(notdir $(wildcard spec/fuzz/*.c))))
FUZZ_RUNS := $(FUZZ_TARGETS:%=fuzz-%)
FUZZ_CC := $(if $(findstring ccache,$(CC)),ccache) clang

.PHONY: fuzz .fuzzers .fuzz-programs fuzz-graphs $(FUZZ_RUNS)
fuzz: fuzz-graphs $(FUZZ_RUNS)

# Running an ONNX graph is Lua's work, so this one is a script, from SEED on.
fuzz-graphs: .sanitizer-preload
	+$(SANITIZED_MAKE) fuzz-graphs-plain

.PHONY: fuzz-graphs-plain
fuzz-graphs-plain: $(MODULE)
	$(WITH_MODULE) $(LUA) spec/fuzz/graphs.lua $(SECONDS) $(SEED)

$(FUZZ_RUNS): fuzz-%: .fuzzers
	$(FUZZ)/$* -seed=$(SEED) -max_total_time=$(SECONDS) -max_len=5000 -timeout=20 -malloc_limit_mb=64 -dict=$(FUZZ)/corpus/words \
	  -artifact_prefix=$(FUZZ)/$*- $(ARGS) $(FUZZ)/corpus/$* 2>$(FUZZ)/$*.log || { tail -n 80 $(FUZZ)/$*.log; exit 1; }
	echo "  fuzz  $*: $$(tail -n 1 $(FUZZ)/$*.log)"

.fuzzers: $(MODULE)
	$(call need,clang libclang-rt-dev)
	mkdir -p $(FUZZ_TARGETS:%=$(FUZZ)/corpus/%)
	$(WITH_MODULE) $(LUA) spec/fuzz/seeds.lua $(FUZZ)/corpus
	$(MAKE) .fuzz-programs BUILD=$(FUZZ) CC="$(FUZZ_CC)" OPENMP=0 ISAS=base KERNEL_CFLAGS="-O0 -fno-sanitize=fuzzer-no-link" \
	  CFLAGS="$(SANITIZE_CFLAGS) -fsanitize=fuzzer-no-link"

# The rest is for that inner make, whose objects are instrumented.
FUZZ_PROGRAMS := $(FUZZ_TARGETS:%=$(BUILD)/%)
.fuzz-programs: $(FUZZ_PROGRAMS)

$(FUZZ_PROGRAMS): $(BUILD)/%: spec/fuzz/%.c spec/fuzz/support.c spec/fuzz/support.h $(filter-out $(BUILD)/obj/bind/% $(BUILD)/obj/embed/%,$(OBJECTS))
	@echo "  link  $@"
	$(CC) $(CFLAGS) $(REQUIRED_CFLAGS) -fsanitize=fuzzer -o $@ $(filter %.c %.o,$^) $(FEATURE_LIBS)

# `make faults` fails each allocation and file call in turn, under ASan and UBSan: see spec/faults/main.c.
# ARGS picks the cases that contain it.

FAULTS_SOURCES := $(wildcard spec/faults/*.c)
WRAPPED = $(shell awk -F ', ' '/^WRAP/ { print $$2 }' spec/faults/inject.c)

.PHONY: faults .run-faults
faults:
	+$(SANITIZED_MAKE) .run-faults

# Most of a trial's time would go to recording where each of Lua's blocks was allocated.
.run-faults: $(BUILD)/faults
	rm -rf $<-files && mkdir $<-files
	LC_ALL=C ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=8:$$ASAN_OPTIONS $< $<-files "$$ARGS"

# The libraries are linked dynamically, so their own calls are not wrapped: docs/limits.md says why.
$(BUILD)/faults: $(FAULTS_SOURCES) $(wildcard spec/faults/*.h) $(OBJECTS)
	@echo "  link  $@"
	$(CC) $(CFLAGS) $(REQUIRED_CFLAGS) $(LUA_CFLAGS) -Wall -Wextra $(LDFLAGS) $(WRAPPED:%=-Wl,--wrap=%) -o $@ \
	  $(filter %.c %.o,$^) $(FEATURE_LIBS) $(LUA_LIBS)

# `make coverage` counts the lines of src/ and lua/ that the specs and the host tests run. Fuzzers do not count.

COVERAGE_BUILD := $(BUILD)-coverage
MIN_COVERAGE := 95

# That one moves gigabytes, which takes unoptimized kernels many minutes.
COVERED_SPECS = $(filter-out spec/base/peaks_spec.lua,$(wildcard spec/*/*_spec.lua))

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
	python3 tools/coverage.py $(COVERAGE_BUILD) luac$(LUA_VERSION) $(MIN_COVERAGE)

$(COVERAGE_BUILD)/line-hook.so: tools/line-hook.c
	@mkdir -p $(@D)
	$(CC) -O2 -shared -fPIC $(LUA_CFLAGS) -o $@ $<
