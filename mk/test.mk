# The specs. SPEC=FILES runs only those, and ARGS goes to busted.

# An odd count, so that work does not divide evenly.
TEST_THREADS ?= 1 3

.PHONY: test spec sanitize .sanitizer-preload
test: $(MODULE)
	$(WITH_MODULE) tools/run-specs "$(ISAS)" "$(TEST_THREADS)" $(ARGS) $(SPEC)

spec: $(MODULE)
	$(WITH_MODULE) $(LUA) tools/busted.lua $(ARGS) $(SPEC)

SANITIZE_BUILD := $(BUILD)-sanitize
SANITIZE_CFLAGS := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all

# Specs ask for impossible amounts of memory, and expect an error. KERNEL_CFLAGS is without its -O3, at
# which instrumented kernels take minutes to compile.
SANITIZED_MAKE = \
	SANITIZER_PRELOAD="$$(gcc -print-file-name=libasan.so):$(abspath $(SANITIZE_BUILD))/unpreload.so" \
	ASAN_OPTIONS=detect_leaks=1:allocator_may_return_null=1:exitcode=99 \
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
