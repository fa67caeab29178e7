# Other Luas, compilers and processors. Each target has a build folder of its own. All but the first two
# print the digests of spec/host/digest.lua, and compare them with those of the ordinary build.

.PHONY: test-luajit test-lua5.5 test-isas test-clang test-bare test-aarch64 test-windows test-avx512
test-luajit:
	$(MAKE) setup test test-host check-rocks LUA_VERSION=jit BUILD=$(dir $(BUILD))luajit

# Debian has no busted for Lua 5.5, so the manual's examples and the API fuzzer stand in for the specs.
test-lua5.5:
	$(MAKE) setup check-docs examples fuzz-api-plain test-host check-rocks LUA_VERSION=5.5 BUILD=$(dir $(BUILD))lua5.5

DIGEST := $(BUILD)/digest.txt

# $(call digest,INTERPRETER,BUILD[,MODULE SUFFIX]) prints that build's digests.
digest = LUA_PATH="lua/?.lua;lua/?/init.lua" LUA_CPATH="$(2)/?.$(or $(3),so)" OMP_NUM_THREADS=3 \
  $(1) spec/host/digest.lua $(2)/digest

# The last line of the digests is "done", so a run that fails differs too.
SAME_BITS = tr -d '\r' | diff $(DIGEST) - && echo "$@: $$(grep -vc done $(DIGEST)) digests agree"

$(DIGEST): $(MODULE) FORCE
	$(call digest,$(LUA),$(BUILD)) >$@

# The ordinary run had the widest instruction set that this machine offers.
test-isas: $(DIGEST)
	for isa in $(filter-out avx512,$(ISAS)); do STATEPACK_ISA=$$isa $(call digest,$(LUA),$(BUILD)) | $(SAME_BITS) || exit; done

# Older processors must get code that they can run. Without xsave, CPUID has AVX but the system cannot support it.
.PHONY: test-dispatch
test-dispatch: $(MODULE)
	$(call need,qemu-user)
	for pair in Nehalem=base max,-xsave=base max,-avx2=base max,-avx512f=avx2; do \
	  $(WITH_MODULE) qemu-x86_64 -cpu $${pair%=*} $$(command -v $(LUA)) examples/demo.lua >$(BUILD)/dispatch.log && \
	    grep -q "$${pair#*=} kernels" $(BUILD)/dispatch.log || { echo "$@: failed for $$pair"; exit 1; }; done
	@echo "$@: each processor ran its own kernels"

CLANG_OPTIONS := CC=clang BUILD=$(BUILD)-clang CFLAGS="-O2 -Wall -Wextra -Werror" TEST_THREADS=3
test-clang: $(DIGEST)
	$(MAKE) setup test test-host $(CLANG_OPTIONS)
	$(call digest,$(LUA),$(BUILD)-clang) | $(SAME_BITS)

test-bare: $(DIGEST)
	$(MAKE) test-host $(BARE_OPTIONS)
	$(call digest,$(LUA),$(BUILD)-bare) | $(SAME_BITS)

# aarch64, with Debian's own builds of Lua and of the libraries.

ARM_PACKAGES := lua5.4 liblua5.4-dev liblua5.4-0 libreadline8 libtinfo6 lua-filesystem lua-system lua-term \
  libjansson-dev libjansson4 libminizip-dev libminizip1 zlib1g-dev zlib1g libsleef-dev libsleef3 libdlpack-dev
ARM_READY := $(call stamp,aarch64,$(ARM_PACKAGES))
ARM_ROOT := $(abspath $(TOOLS))/aarch64
ARM_LIBS := $(ARM_ROOT)/usr/lib/aarch64-linux-gnu
ARM_BUILD := $(BUILD)-aarch64
ARM_OPTIONS := CC=aarch64-linux-gnu-gcc BUILD=$(ARM_BUILD) CFLAGS="-O2 -Wall -Wextra -Werror" PKG_CONFIG=false \
  CPPFLAGS="-isystem $(ARM_ROOT)/usr/include -isystem $(ARM_ROOT)/usr/include/aarch64-linux-gnu" \
  LDFLAGS="-L$(ARM_LIBS)" LUA_CFLAGS="-I$(ARM_ROOT)/usr/include/lua5.4" LUA=$(ARM_ROOT)/lua \
  OPENMP=1 JANSSON=1 MINIZIP=1 SLEEF=1

$(ARM_READY):
	tools/unpack-packages $(ARM_ROOT) arm64 $(ARM_PACKAGES)
	cp -P $(ARM_ROOT)/lib/aarch64-linux-gnu/* $(ARM_LIBS)
	ln -sf libz.so.1 $(ARM_LIBS)/libz.so
	printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=%s %s "$$@"\n' \
	  $(ARM_LIBS) $(ARM_ROOT)/usr/bin/lua5.4 >$(ARM_ROOT)/lua
	chmod +x $(ARM_ROOT)/lua
	touch $@

test-aarch64: $(DIGEST) $(ARM_READY)
	$(call need,gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
	$(MAKE) all $(ARM_OPTIONS)
	printf 'NEON additions and multiplications in the kernels: '
	aarch64-linux-gnu-objdump -d $(ARM_BUILD)/obj/kernel/*.o | grep -Ec 'f(add|mul)\s+v[0-9]+\.4s'
	$(call digest,$(ARM_ROOT)/lua,$(ARM_BUILD)) | $(SAME_BITS)
	LUA_CPATH="$(ARM_LIBS)/lua/5.4/?.so" OMP_NUM_THREADS=3 EMULATED=1 $(MAKE) spec $(ARM_OPTIONS)

# Windows. Debian has no Lua or jansson for MinGW, so they are built from its sources.

MINGW := x86_64-w64-mingw32-gcc-posix
WINDOWS_READY := $(call stamp,windows,lua5.4 jansson)
WINDOWS_ROOT := $(abspath $(TOOLS))/windows
WINDOWS_BUILD := $(BUILD)-windows
WINDOWS_OPTIONS := CC=$(MINGW) AR=x86_64-w64-mingw32-ar BUILD=$(WINDOWS_BUILD) CFLAGS="-O2 -Wall -Wextra" \
  LUA_CFLAGS=-I$(WINDOWS_ROOT)/lua/src LUA_LIBS="-L$(WINDOWS_ROOT)/lua/src -llua54" \
  JANSSON_CFLAGS=-I$(WINDOWS_ROOT)/jansson/build/include JANSSON_LIBS=$(WINDOWS_ROOT)/jansson/build/lib/libjansson.a \
  OPENMP=1 JANSSON=1 MINIZIP=0 SLEEF=0 DLPACK=0
dll_folder = $$(dirname $$($(MINGW) -print-file-name=$(1).dll))
MINGW_DLLS = $(call dll_folder,libgomp-1);$(call dll_folder,libwinpthread-1);
WINE = WINEPREFIX=$(WINDOWS_ROOT)/wine WINEDEBUG=-all WINEPATH="$(MINGW_DLLS)$(WINDOWS_ROOT)/lua/src" wine

$(WINDOWS_READY):
	$(call need,gcc-mingw-w64-x86-64-posix cmake)
	tools/unpack-packages $(WINDOWS_ROOT)/lua source lua5.4
	tools/unpack-packages $(WINDOWS_ROOT)/jansson source jansson
	MAKEFLAGS= make -s -C $(WINDOWS_ROOT)/lua/src mingw CC=$(MINGW)
	cd $(WINDOWS_ROOT)/jansson && cmake -B build -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_C_COMPILER=$(MINGW) \
	  -DJANSSON_BUILD_DOCS=OFF -DCMAKE_C_FLAGS=-w >/dev/null && MAKEFLAGS= cmake --build build --target jansson >/dev/null
	touch $@

test-windows: $(DIGEST) $(WINDOWS_READY)
	$(call need,gcc-mingw-w64-x86-64-posix wine wine64)
	$(MAKE) all $(WINDOWS_BUILD)/hosts/frame.exe $(WINDOWS_OPTIONS)
	$(call digest,$(WINE) $(WINDOWS_ROOT)/lua/src/lua.exe,$(WINDOWS_BUILD),dll) | $(SAME_BITS)
	$(WINE) $(WINDOWS_BUILD)/hosts/frame.exe

# No emulator that we trust has AVX-512, so this needs a processor with it.
test-avx512: $(DIGEST)
	if [ "$$($(WITH_MODULE) $(LUA) -e 'io.write(require("statepack").config().isa)')" = avx512 ]; then \
	  STATEPACK_ISA=base $(call digest,$(LUA),$(BUILD)) | $(SAME_BITS); \
	else echo "$@: not run, as this processor lacks AVX-512"; fi
