# `make fuzz` runs each libFuzzer target in fuzz/ for SECONDS, and `make fuzz-NAME` runs one. What they
# learn, and any input that breaks one, stays in $(FUZZ). To replay: $(FUZZ)/NAME INPUT.

SECONDS := 5
FUZZ := $(BUILD)-fuzz
FUZZ_TARGETS := $(filter-out support,$(basename $(notdir $(wildcard fuzz/*.c))))
FUZZ_RUNS := $(FUZZ_TARGETS:%=fuzz-%)
FUZZ_CC := $(if $(findstring ccache,$(CC)),ccache) clang

.PHONY: fuzz .fuzzers .fuzz-programs $(FUZZ_RUNS)
fuzz: $(FUZZ_RUNS)

$(FUZZ_RUNS): fuzz-%: .fuzzers
	$(FUZZ)/$* -max_total_time=$(SECONDS) -max_len=5000 -timeout=20 -malloc_limit_mb=64 -dict=$(FUZZ)/corpus/words \
	  -artifact_prefix=$(FUZZ)/$*- $(ARGS) $(FUZZ)/corpus/$* 2>$(FUZZ)/$*.log || { tail -n 80 $(FUZZ)/$*.log; exit 1; }
	echo "  fuzz  $*: $$(tail -n 1 $(FUZZ)/$*.log)"

.fuzzers: $(MODULE)
	$(call need,clang libclang-rt-dev)
	mkdir -p $(FUZZ_TARGETS:%=$(FUZZ)/corpus/%)
	$(WITH_MODULE) $(LUA) fuzz/seeds.lua $(FUZZ)/corpus
	$(MAKE) .fuzz-programs BUILD=$(FUZZ) CC="$(FUZZ_CC)" OPENMP=0 ISAS=base KERNEL_CFLAGS="-O0 -fno-sanitize=fuzzer-no-link" \
	  CFLAGS="$(SANITIZE_CFLAGS) -fsanitize=fuzzer-no-link"

# The rest is for that inner make, whose objects are instrumented.
FUZZ_PROGRAMS := $(FUZZ_TARGETS:%=$(BUILD)/%)
.fuzz-programs: $(FUZZ_PROGRAMS)

$(FUZZ_PROGRAMS): $(BUILD)/%: fuzz/%.c fuzz/support.c fuzz/support.h $(filter-out $(BUILD)/obj/bind/%,$(OBJECTS))
	@echo "  link  $@"
	$(CC) $(CFLAGS) $(REQUIRED_CFLAGS) -fsanitize=fuzzer -o $@ $(filter %.c %.o,$^) $(FEATURE_LIBS)
