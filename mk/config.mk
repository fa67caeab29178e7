# What this machine offers to the build.

ISAS := base avx2 avx512
MODULE_SUFFIX := so
MODULE_LDFLAGS := -shared -Wl,-z,nodelete
LUA := lua$(LUA_VERSION)
LUA_CFLAGS := $(shell pkg-config --cflags lua$(LUA_VERSION))
FEATURE_CFLAGS := -fopenmp -DSP_HAVE_X86_ISAS -DSP_HAVE_JANSSON -DSP_HAVE_MINIZIP -DSP_HAVE_SLEEF -DSP_HAVE_CBLAS
FEATURE_LIBS := -fopenmp -ljansson -lminizip -lz -lsleef -ldl -lm
