# Modules to put beside a game: stripped, and with the libraries inside. SLEEF is left out, as Debian has it only
# as a shared library.

.PHONY: portable portable-windows test-windows .test-windows-host

PORTABLE := $(BUILD)-portable
inside = -Wl,--exclude-libs,ALL,-Bstatic $(1) -Wl,-Bdynamic

portable: $(JANSSON_BUILD)/lib/libjansson.a
	$(MAKE) all BUILD=$(PORTABLE) LDFLAGS="$(LDFLAGS) -s" SLEEF=0 JANSSON=1 JANSSON_CFLAGS=-I$(JANSSON_BUILD)/include \
	  JANSSON_LIBS=$< MINIZIP_LIBS="$(call inside,$(MINIZIP_LIBS))" PCRE2_LIBS="$(call inside,$(PCRE2_LIBS))"
	module=$(PORTABLE)/statepack/core.$(MODULE_SUFFIX); echo "The module is $$module. It needs glibc" \
	  "$$(objdump -p $$module | sed -n 's/.* GLIBC_\([0-9]\)/\1/p' | sort -V | tail -n 1) or later."

# Windows. Debian has no Lua, jansson or minizip for MinGW, so they are built from its sources.

MINGW := x86_64-w64-mingw32-
MINGW_CC := $(MINGW)gcc-posix
WINDOWS_ROOT := $(abspath $(TOOLS))/windows
WINDOWS_BUILD := $(BUILD)-windows
WINDOWS_MODULE := $(WINDOWS_BUILD)/statepack/core.dll
WINDOWS_READY := $(call stamp,windows,jansson zlib)

WINDOWS_LUA := $(WINDOWS_ROOT)/lua$(LUA_VERSION)/src
WINDOWS_LUA_NAME := lua$(subst .,,$(LUA_ABI))
MAKE_WINDOWS_LUA_5.4 := mingw CC=$(MINGW_CC)
MAKE_WINDOWS_LUA_jit := HOST_CC=gcc CROSS=$(MINGW) TARGET_SYS=Windows

WINDOWS_OPTIONS := CC=$(MINGW_CC) AR=$(MINGW)ar BUILD=$(WINDOWS_BUILD) CFLAGS="-O2 -Wall -Wextra" LDFLAGS="-s -static" \
  LUA_CFLAGS=-I$(WINDOWS_LUA) LUA_LIBS=$(WINDOWS_LUA)/$(WINDOWS_LUA_NAME).dll \
  JANSSON_CFLAGS=-I$(WINDOWS_ROOT)/jansson/build/include JANSSON_LIBS=$(WINDOWS_ROOT)/jansson/build/lib/libjansson.a \
  MINIZIP_CFLAGS=-I$(WINDOWS_ROOT)/zlib/contrib MINIZIP_LIBS="$(WINDOWS_ROOT)/zlib/contrib/minizip/libminizip.a -lz" \
  OPENMP=1 JANSSON=1 MINIZIP=1 SLEEF=0 PCRE2=0 DLPACK=0

$(WINDOWS_READY):
	$(call need,gcc-mingw-w64-x86-64-posix libz-mingw-w64-dev cmake)
	tools/unpack-packages $(WINDOWS_ROOT)/jansson source jansson
	tools/unpack-packages $(WINDOWS_ROOT)/zlib source zlib/$$(. /etc/os-release && echo $$VERSION_CODENAME)
	cd $(WINDOWS_ROOT)/jansson && env -u CFLAGS cmake -B build -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_C_COMPILER=$(MINGW_CC) \
	  -DCMAKE_BUILD_TYPE=Release -DJANSSON_BUILD_DOCS=OFF -DCMAKE_C_FLAGS=-w >/dev/null && \
	  MAKEFLAGS= cmake --build build --target jansson >/dev/null
	cd $(WINDOWS_ROOT)/zlib/contrib/minizip && $(MINGW_CC) -O2 -w -c ioapi.c unzip.c zip.c && $(MINGW)ar rcs libminizip.a *.o
	touch $@

$(WINDOWS_LUA)/$(WINDOWS_LUA_NAME).dll: | $(WINDOWS_READY)
	tools/unpack-packages $(dir $(WINDOWS_LUA)) source lua$(LUA_VERSION)
	env -u CC -u CFLAGS MAKEFLAGS= make -s -C $(WINDOWS_LUA) $(MAKE_WINDOWS_LUA_$(LUA_VERSION)) >/dev/null

portable-windows: $(WINDOWS_LUA)/$(WINDOWS_LUA_NAME).dll
	$(MAKE) $(WINDOWS_MODULE) $(WINDOWS_OPTIONS)
	@echo "The module is $(WINDOWS_MODULE). It needs $(WINDOWS_LUA_NAME).dll, and nothing else that Windows lacks."

# Wine finds Lua's DLL and no other of MinGW's.
WINE = WINEPREFIX=$(WINDOWS_ROOT)/wine WINEDEBUG=-all WINEPATH="$(WINDOWS_LUA)" wine

test-windows: $(DIGEST) .test-windows-host
	$(MAKE) $(WINDOWS_BUILD)/hosts/frame.exe $(WINDOWS_OPTIONS)
	$(call digest,$(WINE) $(WINDOWS_LUA)/lua.exe,$(WINDOWS_BUILD),dll) | $(SAME_BITS)
	$(WINE) $(WINDOWS_BUILD)/hosts/frame.exe
	$(MAKE) setup .test-windows-host LUA_VERSION=jit BUILD=$(dir $(BUILD))luajit

# clang compiles this host for Microsoft's ABI, as MSVC would, and Microsoft's headers are not needed for that.
.test-windows-host: portable-windows
	$(call need,wine wine64 clang lld)
	clang --target=x86_64-pc-windows-msvc -ffreestanding -Wall -Wextra -Werror -Isrc/include -I$(WINDOWS_LUA) \
	  -c -o $(WINDOWS_BUILD)/msvc.obj spec/host/msvc/main.c
	lld-link -lldmingw -nodefaultlib -entry:start -subsystem:console -out:$(WINDOWS_BUILD)/msvc.exe $(WINDOWS_BUILD)/msvc.obj \
	  $(WINDOWS_LUA)/$(WINDOWS_LUA_NAME).dll
	LUA_PATH="lua/?.lua;lua/?/init.lua" LUA_CPATH="$(WINDOWS_BUILD)/?.dll" $(WINE) $(WINDOWS_BUILD)/msvc.exe
