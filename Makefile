# Builds the module into $(BUILD). Every other job has a file of its own in mk/.

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

LUA_VERSION ?= 5.4
BUILD ?= build/lua$(LUA_VERSION)
CFLAGS ?= -O2 -g

include mk/config.mk

# Kept apart from CFLAGS, which LuaRocks and packagers replace. Results repeat bit for bit only
# while the compiler fuses no multiply-add of its own.
REQUIRED_CFLAGS := -std=c11 -D_DEFAULT_SOURCE -D_FILE_OFFSET_BITS=64 -Isrc -Isrc/include -fPIC \
  -fvisibility=hidden -ffp-contract=off -fno-math-errno -fno-strict-aliasing $(FEATURE_CFLAGS)
KERNEL_CFLAGS := -O3 -fopenmp-simd -fno-trapping-math
ISA_CFLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_CFLAGS_avx512 := $(ISA_CFLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512

KERNEL_SOURCES := $(wildcard src/kernel/*.c)
PLAIN_SOURCES := $(filter-out $(KERNEL_SOURCES),$(wildcard src/*/*.c))
OBJECTS := $(PLAIN_SOURCES:src/%.c=$(BUILD)/obj/%.o) \
  $(foreach isa,$(ISAS),$(KERNEL_SOURCES:src/%.c=$(BUILD)/obj/%.$(isa).o))
MODULE := $(BUILD)/statepack/core.$(MODULE_SUFFIX)

# Put before a command so that its Lua finds this build.
WITH_MODULE = LUA_PATH="$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$${LUA_PATH:-;}" \
  LUA_CPATH="$(abspath $(BUILD))/?.$(MODULE_SUFFIX);$${LUA_CPATH:-;}"

.PHONY: all clean
all: $(MODULE)

$(MODULE): $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) -o $@ $(OBJECTS) $(FEATURE_LIBS)

$(BUILD)/obj/%.o: src/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(REQUIRED_CFLAGS) $(LUA_CFLAGS) -MMD -MP -c -o $@ $<

define kernel_rule
$(BUILD)/obj/kernel/%.$(1).o: src/kernel/%.c
	@mkdir -p $$(@D)
	$$(CC) $$(CFLAGS) $$(REQUIRED_CFLAGS) $$(KERNEL_CFLAGS) $$(ISA_CFLAGS_$(1)) -DSP_ISA=$(1) -MMD -MP -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call kernel_rule,$(isa))))

clean:
	rm -rf build

-include $(OBJECTS:.o=.d)
include $(filter-out mk/config.mk,$(wildcard mk/*.mk))
