# What this machine offers to the build. `make config` shows it.

PKG_CONFIG ?= pkg-config
pkg = $(shell $(PKG_CONFIG) $(1) 2>/dev/null)

# $(call links,HEADER,EXPRESSION,FLAGS) is "yes" if a program that uses EXPRESSION builds. Asking the
# compiler, not pkg-config, keeps the answer right for cross builds.
links = $(shell out=$$(mktemp -d) && { echo 'int main(void) { return !($(2)); }' | \
  $(CC) $(CPPFLAGS) -include $(1) -x c - -x none -o "$$out/probe" $(LDFLAGS) $(3) >/dev/null 2>&1 && echo yes; \
  rm -r "$$out"; })

# The platform

TARGET := $(shell $(CC) -dumpmachine 2>/dev/null)
ISAS := base $(if $(filter x86_64-% amd64-%,$(TARGET)),$(X86_64_ISAS))
OPENMP_CFLAGS := -fopenmp
OPENMP_LIBS := -fopenmp

ifneq ($(findstring mingw,$(TARGET))$(findstring windows,$(TARGET)),)
MODULE_SUFFIX := dll
MODULE_LDFLAGS := -shared -static-libgcc
MODULE_LIBS = $(LUA_LIBS)
FEATURE_CFLAGS := $(MINGW_CFLAGS)
SYSTEM_LIBS := -pthread -lm
FEATURE_CFLAGS += $(if $(call links,stddef.h,1,$(UNALIGNED_SPILLS)),$(UNALIGNED_SPILLS))
else ifneq ($(findstring apple,$(TARGET))$(findstring macos,$(TARGET)),)
MODULE_SUFFIX := so
MODULE_LDFLAGS := -bundle -undefined dynamic_lookup
FEATURE_CFLAGS := $(APPLE_CFLAGS)
SYSTEM_LIBS := -lm
# Apple's clang has OpenMP in its front end only; the runtime comes from Homebrew.
LIBOMP := $(shell brew --prefix libomp 2>/dev/null)
ifneq ($(findstring Apple,$(shell $(CC) --version 2>/dev/null)),)
OPENMP_CFLAGS := -Xpreprocessor -fopenmp $(LIBOMP:%=-I%/include)
OPENMP_LIBS := $(LIBOMP:%=-L%/lib) -lomp
endif
else
MODULE_SUFFIX := so
# lua_close must not unmap code that OpenMP's idle workers still run.
MODULE_LDFLAGS := -shared -Wl,-z,nodelete
FEATURE_CFLAGS := $(if $(filter i%86,$(firstword $(subst -, ,$(TARGET)))),$(I386_CFLAGS))
SYSTEM_LIBS := -pthread -ldl -lm
endif

FEATURE_CFLAGS += $(if $(filter-out base,$(ISAS)),-DSP_HAVE_X86_ISAS)

# Lua: the system's, under any of its usual names, or else the one that `make setup` put in $(TOOLS).

LUA_PACKAGE := $(firstword $(foreach name,lua$(LUA_VERSION) lua-$(LUA_VERSION) lua$(subst .,,$(LUA_VERSION)), \
  $(if $(call pkg,--modversion $(name)),$(name))))
LUA_HOME := $(abspath $(TOOLS))/lua$(LUA_VERSION)

ifneq ($(LUA_PACKAGE),)
LUA := lua$(LUA_VERSION)
LUA_CFLAGS := $(call pkg,--cflags $(LUA_PACKAGE))
LUA_LIBS := $(call pkg,--libs $(LUA_PACKAGE))
else
LUA := $(LUA_HOME)/bin/lua
LUA_CFLAGS := -I$(LUA_HOME)/include
LUA_LIBS := -L$(LUA_HOME)/lib -Wl,-rpath,$(LUA_HOME)/lib -llua
ifeq ($(origin LUA_CFLAGS)$(wildcard $(LUA_HOME)/include/lua.h),file)
CONFIG_ERROR := no headers for lua$(LUA_VERSION): run `make setup LUA_VERSION=$(LUA_VERSION)`, or give LUA_CFLAGS=-IDIR
endif
endif

# Optional libraries. NAME=0 leaves one out, NAME=1 insists on it, and NAME_CFLAGS and NAME_LIBS say where
# it is. Afterwards FEATURES lists those in use.

JANSSON_CFLAGS := $(call pkg,--cflags jansson)
JANSSON_LIBS := $(or $(call pkg,--libs jansson),-ljansson)
MINIZIP_CFLAGS := $(call pkg,--cflags minizip)
MINIZIP_LIBS := $(or $(call pkg,--libs minizip),-lminizip) -lz
SLEEF_CFLAGS := $(call pkg,--cflags sleef)
SLEEF_LIBS := $(or $(call pkg,--libs sleef),-lsleef)
PCRE2_CFLAGS := $(call pkg,--cflags libpcre2-8)
override PCRE2_CFLAGS += -DPCRE2_CODE_UNIT_WIDTH=8
PCRE2_LIBS := $(or $(call pkg,--libs libpcre2-8),-lpcre2-8)

FEATURES :=
FEATURE_LIBS :=

# $(call feature,NAME,HEADER,EXPRESSION,WHAT IS LOST WITHOUT IT)
define feature
ifeq ($$($(1)),0)
$(1)_STATUS := left out: $(4)
else ifeq ($$(call links,$(2),$(3),$$($(1)_CFLAGS) $$($(1)_LIBS)),yes)
$(1)_STATUS := found
FEATURES += $(1)
FEATURE_CFLAGS += $$(patsubst -I%,-isystem %,$$($(1)_CFLAGS)) $(if $(filter-out OPENMP,$(1)),-DSP_HAVE_$(1))
FEATURE_LIBS += $$($(1)_LIBS)
else
$(1)_STATUS := NOT FOUND: $(4)
ifeq ($$($(1)),1)
CONFIG_ERROR := $(1)=1, but $(CC) cannot build with $(2): run `make setup`, or give $(1)_CFLAGS and $(1)_LIBS
endif
endif
KNOWN_FEATURES += $(1)
endef

$(eval $(call feature,OPENMP,omp.h,omp_get_max_threads(),all work runs on one thread))
$(eval $(call feature,JANSSON,jansson.h,json_object(),no safetensors files))
$(eval $(call feature,MINIZIP,minizip/unzip.h,unzOpen64(""),no .npz or PyTorch files))
$(eval $(call feature,SLEEF,sleef.h,Sleef_expf_u10(0),pow and f64 functions are slower))
$(eval $(call feature,PCRE2,pcre2.h,pcre2_maketables(0),no regular expressions in the settings of an adapter))
$(eval $(call feature,DLPACK,dlpack/dlpack.h,sizeof(DLManagedTensor),no DLPack exchange))
FEATURE_LIBS += $(SYSTEM_LIBS)

SHOW_CONFIG = printf '  %-9s %s\n' compiler $(call quote,$(CC) for $(TARGET)) Lua $(call quote,$(LUA_CFLAGS)) \
  kernels '$(strip $(ISAS))' $(foreach name,$(KNOWN_FEATURES),$(name) '$($(name)_STATUS)')

.PHONY: config
config:
	@$(SHOW_CONFIG)
