# Other Luas, compilers and processors. Each target has a build folder of its own. Most
# print the digests of spec/host/digest.lua, and compare them with those of the ordinary build.

.PHONY: test-luajit test-lua5.5 test-isas test-clang test-bare test-aarch64 test-avx512

# The kernels are the same for every Lua, so one instruction set will do.
test-luajit:
	$(MAKE) setup spec test-host check-rocks LUA_VERSION=jit BUILD=$(dir $(BUILD))luajit

# Debian has no busted for Lua 5.5, so the manual's examples and the API fuzzer stand in for the specs.
test-lua5.5:
	$(MAKE) setup check-docs examples fuzz-api-plain test-host check-rocks LUA_VERSION=5.5 HOST_WAYS=loaded BUILD=$(dir $(BUILD))lua5.5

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

CLANG_OPTIONS := CC=clang BUILD=$(BUILD)-clang CFLAGS="-O2 -Wall -Wextra -Werror"
test-clang: $(DIGEST)
	$(MAKE) setup spec $(CLANG_OPTIONS) ARGS=--exclude-tags=once
	$(MAKE) test-host $(CLANG_OPTIONS) HOST_WAYS=linked
	for isa in $(ISAS); do STATEPACK_ISA=$$isa $(call digest,$(LUA),$(BUILD)-clang) | $(SAME_BITS) || exit; done

test-bare: $(DIGEST)
	$(MAKE) test-host $(BARE_OPTIONS) ISAS=base HOST_WAYS=linked
	$(call digest,$(LUA),$(BUILD)-bare) | $(SAME_BITS)

# aarch64, with Debian's own builds of Lua and of the libraries.

ARM_PACKAGES := lua5.4 liblua5.4-dev liblua5.4-0 libreadline8 libtinfo6 lua-filesystem lua-system lua-term \
  libjansson-dev libjansson4 libminizip-dev libminizip1 zlib1g-dev zlib1g libsleef-dev libsleef3 libdlpack-dev \
  libpcre2-dev libpcre2-8-0
ARM_READY := $(call stamp,aarch64,$(ARM_PACKAGES))
ARM_ROOT := $(abspath $(TOOLS))/aarch64
ARM_LIBS := $(ARM_ROOT)/usr/lib/aarch64-linux-gnu
ARM_BUILD := $(BUILD)-aarch64
ARM_OPTIONS := CC=aarch64-linux-gnu-gcc BUILD=$(ARM_BUILD) CFLAGS="-O2 -Wall -Wextra -Werror" PKG_CONFIG=false \
  CPPFLAGS="-isystem $(ARM_ROOT)/usr/include -isystem $(ARM_ROOT)/usr/include/aarch64-linux-gnu" \
  LDFLAGS="-L$(ARM_LIBS)" LUA_CFLAGS="-I$(ARM_ROOT)/usr/include/lua5.4" LUA=$(ARM_ROOT)/lua \
  OPENMP=1 JANSSON=1 MINIZIP=1 SLEEF=1 PCRE2=1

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

# No emulator that we trust has AVX-512, so this needs a processor with it.
test-avx512: $(DIGEST)
	if [ "$$($(WITH_MODULE) $(LUA) -e 'io.write(require("statepack").config().isa)')" = avx512 ]; then \
	  STATEPACK_ISA=base $(call digest,$(LUA),$(BUILD)) | $(SAME_BITS); \
	else echo "$@: not run, as this processor lacks AVX-512"; fi

# Builds with CMake. Each takes Lua and jansson from Debian's source packages, so that nothing else is fetched.

SOURCES_READY := $(call stamp,sources,lua5.4 jansson)
SOURCES := $(abspath $(TOOLS))/sources
CMAKE_BUILD := $(abspath $(BUILD))-cmake

$(SOURCES_READY):
	tools/unpack-packages $(SOURCES)/lua source lua5.4
	tools/unpack-packages $(SOURCES)/jansson source jansson
	touch $@

# $(call cmake,NAME,FOLDER,OPTIONS[,WRAPPER]) builds FOLDER in $(CMAKE_BUILD)/NAME, and shows its log only on failure.
cmake = mkdir -p $(CMAKE_BUILD) && echo "  cmake $(1)" && \
  { env -u CC -u CFLAGS -u MAKEFLAGS $(4) cmake -S $(2) -B $(CMAKE_BUILD)/$(1) -DLUA_SOURCES=$(SOURCES)/lua/src \
    -DFETCHCONTENT_SOURCE_DIR_JANSSON=$(SOURCES)/jansson $(3) && \
  env -u MAKEFLAGS cmake --build $(CMAKE_BUILD)/$(1) -j $$(getconf _NPROCESSORS_ONLN); } >$(CMAKE_BUILD)/$(1).log 2>&1 || \
  { tail -n 40 $(CMAKE_BUILD)/$(1).log; exit 1; }

# $(call try_host,COMMAND) checks a host that spec/host/cmake has built.
try_host = $(1) spec/host/cmake/check.lua && OMP_NUM_THREADS=3 $(1) spec/host/digest.lua $(CMAKE_BUILD)/$@ | $(SAME_BITS)

.PHONY: test-cmake test-i386 test-wasm example-web test-web build-macos

# A C++ host by each route: with its Lua as C++; from an archive, as C; and installed, with the system's jansson.
test-cmake: $(DIGEST) $(SOURCES_READY)
	$(call need,cmake g++)
	$(call cmake,subdirectory,spec/host/cmake,-DROUTE=add_subdirectory -DSTATEPACK_LUA_IS_CXX=ON -DSTATEPACK_AVX=OFF)
	$(call try_host,$(CMAKE_BUILD)/subdirectory/host)
	tar -cf $(CMAKE_BUILD)/statepack.tar CMakeLists.txt lua src tools/cmake tools/mk
	$(call cmake,fetched,spec/host/cmake,-DROUTE=FetchContent -DARCHIVE=$(CMAKE_BUILD)/statepack.tar -DSTATEPACK_AVX=OFF)
	$(call try_host,$(CMAKE_BUILD)/fetched/host)
	$(call cmake,package,.,-DFETCHCONTENT_SOURCE_DIR_JANSSON=)
	cmake --install $(CMAKE_BUILD)/package --prefix $(CMAKE_BUILD)/prefix >/dev/null
	$(call cmake,found,spec/host/cmake,-DROUTE=find_package -DCMAKE_PREFIX_PATH=$(CMAKE_BUILD)/prefix)
	$(call try_host,$(CMAKE_BUILD)/found/host)
	$(call digest,$(LUA),$(CMAKE_BUILD)/package/module) | $(SAME_BITS)

CROSS_OPTIONS := -DROUTE=add_subdirectory -DCMAKE_BUILD_TYPE=Release -DSTATEPACK_MINIZIP=OFF -DSTATEPACK_SLEEF=OFF \
  -DSTATEPACK_PCRE2=OFF -DSTATEPACK_DLPACK=OFF

test-i386: $(DIGEST) $(SOURCES_READY)
	$(call need,cmake g++-i686-linux-gnu qemu-user)
	$(call cmake,i386,spec/host/cmake,$(CROSS_OPTIONS) -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_C_COMPILER=i686-linux-gnu-gcc \
	  -DCMAKE_CXX_COMPILER=i686-linux-gnu-g++ -DCMAKE_C_FLAGS="$(I386_CFLAGS)" -DCMAKE_EXE_LINKER_FLAGS=-static \
	  -DSTATEPACK_OPENMP=OFF)
	$(call try_host,qemu-i386 $(CMAKE_BUILD)/i386/host)

# Debian's emscripten wants Debian's Node.js and its modules.
WITH_EMSCRIPTEN := PATH=/usr/bin:$$PATH NODE_PATH=/usr/share/nodejs

test-wasm: $(DIGEST) $(SOURCES_READY)
	$(call need,cmake emscripten)
	export $(WITH_EMSCRIPTEN); $(call cmake,wasm,spec/host/cmake,$(CROSS_OPTIONS) \
	  -DCMAKE_EXE_LINKER_FLAGS="-sNODERAWFS -sALLOW_MEMORY_GROWTH -sTOTAL_STACK=1MB -sSINGLE_FILE -sEXIT_RUNTIME",emcmake)
	$(call try_host,node $(CMAKE_BUILD)/wasm/host.js)

example-web: $(SOURCES_READY)
	$(call need,cmake emscripten)
	export $(WITH_EMSCRIPTEN); $(call cmake,web,examples/web,-DCMAKE_BUILD_TYPE=Release,emcmake)
	@echo "Open $(CMAKE_BUILD)/web/index.html"

test-web: example-web
	$(call need,chromium)
	chromium --headless --no-sandbox --user-data-dir=$(CMAKE_BUILD)/chromium --virtual-time-budget=20000 --dump-dom \
	  file://$(CMAKE_BUILD)/web/index.html 2>$(CMAKE_BUILD)/chromium.log | grep '<output>7</output>'

# Debian's static jansson cannot go into a shared object, so `build-macos` and `portable` build their own.
JANSSON_BUILD := $(CMAKE_BUILD)/jansson
$(JANSSON_BUILD)/lib/libjansson.a: $(SOURCES_READY)
	$(call need,cmake)
	$(call cmake,jansson,$(SOURCES)/jansson,-DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
	  -DJANSSON_BUILD_DOCS=OFF -DJANSSON_WITHOUT_TESTS=ON -DJANSSON_EXAMPLES=OFF)

# macOS is only compiled and linked, by Zig's clang, which brings the system's headers.

ZIG_READY := $(call stamp,zig,ziglang)

$(ZIG_READY):
	$(call pip_env,$(@D),ziglang)
	touch $@

build-macos: $(ZIG_READY) $(JANSSON_BUILD)/lib/libjansson.a
	mkdir -p $(BUILD)-macos
	grep -v HAVE_ENDIAN_H $(JANSSON_BUILD)/private_include/jansson_private_config.h >$(BUILD)-macos/jansson_private_config.h
	for processor in aarch64 x86_64; do \
	  $(MAKE) all CC="$(dir $(ZIG_READY))bin/python -m ziglang cc -target $$processor-macos" BUILD=$(BUILD)-macos-$$processor \
	    CFLAGS="-O2 -Wall -Wextra -Wno-pass-failed -Qunused-arguments" PKG_CONFIG=false LUA_CFLAGS=-I$(SOURCES)/lua/src \
	    MODULE_LDFLAGS="-shared -undefined dynamic_lookup" OPENMP=0 MINIZIP=0 SLEEF=0 PCRE2=0 DLPACK=0 JANSSON=1 \
	    JANSSON_CFLAGS=-I$(JANSSON_BUILD)/include \
	    JANSSON_LIBS="-I$(JANSSON_BUILD)/include -I$(BUILD)-macos -DHAVE_CONFIG_H -w \
	    $(wildcard $(SOURCES)/jansson/src/*.c)" || exit; done
