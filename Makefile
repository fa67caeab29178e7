# Builds the module into $(BUILD). Every other job has a file of its own in tools/mk/.
# docs/install.md lists the targets. Those whose names start with a dot are only steps of others.

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:

LUA_VERSION ?= 5.4
BUILD ?= build/lua$(LUA_VERSION)
TOOLS ?= .tools
CFLAGS ?= -O2 -g

ifneq ($(V),1)
.SILENT:
MAKEFLAGS += --no-print-directory
endif

# One goal gets every core. Several run in turn, since `make clean all` means that order.
ifeq ($(MAKELEVEL)$(word 2,$(filter-out setup,$(MAKECMDGOALS))),0)
MAKEFLAGS += -j$(shell getconf _NPROCESSORS_ONLN 2>/dev/null || echo 1)
endif

include tools/mk/shared.mk tools/mk/config.mk

# Kept apart from CFLAGS, which LuaRocks and packagers replace.
REQUIRED_CFLAGS := $(COMMON_CFLAGS) $(MATH_CFLAGS) $(INCLUDE_FOLDERS:%=-I%) -fPIC -fno-plt $(FEATURE_CFLAGS)
KERNEL_CFLAGS := $(VECTOR_CFLAGS) $(if $(findstring clang,$(CC)),$(CLANG_VECTOR_CFLAGS))

KERNEL_SOURCES := $(wildcard $(KERNEL_PATTERNS))
PLAIN_SOURCES := $(filter-out $(KERNEL_SOURCES),$(wildcard $(SOURCE_PATTERNS)))
OBJECTS := $(PLAIN_SOURCES:src/%.c=$(BUILD)/obj/%.o) \
  $(foreach isa,$(ISAS),$(KERNEL_SOURCES:src/%.c=$(BUILD)/obj/%.$(isa).o))
MODULE := $(BUILD)/statepack/core.$(MODULE_SUFFIX)

# Put before a command so that its Lua finds this build. $LUA tells it which interpreter to start.
WITH_MODULE = LUA="$(LUA)" LUA_PATH="$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$${LUA_PATH:-;}" \
  LUA_CPATH="$(abspath $(BUILD))/?.$(MODULE_SUFFIX);$${LUA_CPATH:-;}"

.PHONY: all clean FORCE
all: $(MODULE)

$(MODULE): $(OBJECTS) $(BUILD)/objects
	@mkdir -p $(@D)
	@echo "  link  $@"
	$(CC) $(CFLAGS) $(MODULE_LDFLAGS) $(LDFLAGS) -o $@ $(OBJECTS) $(FEATURE_LIBS) $(MODULE_LIBS)

$(BUILD)/obj/%.o: src/%.c $(BUILD)/flags
	@mkdir -p $(@D)
	@echo "  cc    $<"
	$(CC) $(CPPFLAGS) $(CFLAGS) $(REQUIRED_CFLAGS) $(LUA_CFLAGS) -MMD -MP -c -o $@ $<

define kernel_rule
$(BUILD)/obj/kernel/%.$(1).o: src/kernel/%.c $(BUILD)/flags
	@mkdir -p $$(@D)
	@echo "  cc    $$< ($(1))"
	$$(CC) $$(CPPFLAGS) $$(CFLAGS) $$(REQUIRED_CFLAGS) $$(KERNEL_CFLAGS) $$(ISA_CFLAGS_$(1)) -DSP_ISA=$(1) \
	  -MMD -MP -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call kernel_rule,$(isa))))

# $(call record,TEXT[,COMMAND]) writes TEXT to the target, and runs COMMAND, only if the text is new. So
# what depends on the target is rebuilt when a flag changes or a source goes away.
quote = '$(subst ','\'',$(1))'
record = mkdir -p $(@D); text=$(call quote,$(1)); \
  [ "$$text" = "$$(cat $@ 2>/dev/null)" ] || { printf '%s\n' "$$text" >$@; $(or $(2),:); }

ALL_FLAGS = $(CC) $(CPPFLAGS) $(CFLAGS) $(REQUIRED_CFLAGS) $(LUA_CFLAGS) $(KERNEL_CFLAGS) \
  $(foreach isa,$(ISAS),$(ISA_CFLAGS_$(isa))) $(MODULE_LDFLAGS) $(LDFLAGS) $(FEATURE_LIBS) $(MODULE_LIBS)

$(BUILD)/flags: FORCE
	@$(if $(CONFIG_ERROR),$(error $(CONFIG_ERROR)))$(call record,$(ALL_FLAGS),$(SHOW_CONFIG))

$(BUILD)/objects: FORCE
	@$(call record,$(OBJECTS))

clean:
	rm -rf build

-include $(OBJECTS:.o=.d)

# In this order, because rules name what earlier files define.
include $(addprefix tools/mk/,setup.mk package.mk peers.mk test.mk lint.mk examples.mk platforms.mk portable.mk)
