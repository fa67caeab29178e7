# Installs where Lua looks by default. LuaJIT shares Lua 5.1's folders.

PREFIX ?= /usr/local
LUA_ABI := $(LUA_VERSION:jit=5.1)
LUADIR ?= $(PREFIX)/share/lua/$(LUA_ABI)
LIBDIR ?= $(PREFIX)/lib/lua/$(LUA_ABI)
INCDIR ?= $(PREFIX)/include
TYPESDIR ?= $(PREFIX)/share/statepack/types
BINDIR ?= $(PREFIX)/bin

COMMAND_SCRIPTS := $(sort $(shell find $(COMMAND_FOLDER) -name '*.lua'))
SCRIPTS := $(filter-out $(COMMAND_SCRIPTS),$(sort $(shell find $(SCRIPT_FOLDER) -name '*.lua')))

# $(call put,FILES,FOLDER)
put = for file in $(1); do install -d "$(DESTDIR)$(2)" && install -m 644 $$file "$(DESTDIR)$(2)" || exit; done

# $(call put_scripts,FILES) installs files of lua/ at the same places in $(LUADIR).
put_scripts = cd lua && for source in $(1:lua/%=%); do $(call put,$$source,$(LUADIR)/$$(dirname $$source)); done

# $(call launcher,LUA FOLDER,C FOLDER,FILE) writes tools/statepack for this interpreter, to find statepack there.
launcher = { echo '\#!/usr/bin/env $(LUA)' && \
  echo 'package.path = [[$(1)/?.lua;$(1)/?/init.lua;]] .. package.path' && \
  echo 'package.cpath = [[$(2)/?.$(MODULE_SUFFIX);]] .. package.cpath' && \
  sed '/^\#!/d; /^--/d' tools/statepack; } >"$(3)" && chmod 755 "$(3)"

# The command, to run from the checkout.
COMMAND := $(BUILD)/bin/statepack
all: $(COMMAND)
$(COMMAND): tools/statepack $(BUILD)/flags
	@mkdir -p $(@D)
	$(call launcher,$(CURDIR)/lua,$(abspath $(BUILD)),$@)

.PHONY: install install-library uninstall
install: install-library
	$(call put_scripts,$(COMMAND_SCRIPTS))
	install -d "$(DESTDIR)$(BINDIR)"
	$(call launcher,$(LUADIR),$(LIBDIR),$(DESTDIR)$(BINDIR)/statepack)
	@echo "Installed the command in $(DESTDIR)$(BINDIR)"

install-library: $(MODULE)
	$(call put,$(MODULE),$(LIBDIR)/statepack)
	$(call put_scripts,$(SCRIPTS))
	$(call put,$(wildcard src/include/*.h),$(INCDIR))
	$(call put,$(wildcard lua/types/*.lua),$(TYPESDIR))
	@echo "Installed statepack in $(DESTDIR)$(LUADIR) and $(DESTDIR)$(LIBDIR)"

uninstall:
	rm -rf "$(DESTDIR)$(LIBDIR)/statepack" "$(DESTDIR)$(LUADIR)/statepack"
	rm -f "$(DESTDIR)$(BINDIR)/statepack"
	rm -f $(foreach file,$(notdir $(wildcard src/include/*.h)),"$(DESTDIR)$(INCDIR)/$(file)") \
	  $(foreach file,$(notdir $(wildcard lua/types/*.lua)),"$(DESTDIR)$(TYPESDIR)/$(file)")

# LuaRocks packages, which land in build/.

ROCKSPEC := $(wildcard rockspec/statepack-*.rockspec)
ROCK := $(basename $(notdir $(ROCKSPEC)))
# In a folder of its own, so that plain `luarocks make` finds one rockspec.
COMMAND_ROCKSPEC := $(wildcard rockspec/cli/statepack-cli-*.rockspec)
COMMAND_ROCK := $(basename $(notdir $(COMMAND_ROCKSPEC)))
# statepack-X.Y.Z, without the rockspec's revision
RELEASE := statepack-$(word 2,$(subst -, ,$(ROCK)))

.PHONY: rock rockspec rock-install rock-install-command check-rocks
# What LuaRocks runs. Under sudo its build would stay in the user's folder, where only root could remove it.
rock-install: install-library
	rm -rf $(BUILD)
	rmdir $(dir $(BUILD)) 2>/dev/null || true

# LuaRocks wraps the launcher with its own interpreter and folders.
rock-install-command:
	$(call put_scripts,$(COMMAND_SCRIPTS))
	install -d "$(BINDIR)" && install -m 755 tools/statepack "$(BINDIR)"

# Packs the files that git tracks, as they are now. A source rock is a zip of the rockspec and the
# archive; `luarocks pack` would want the archive's absolute path written into the rockspec.
rock:
	$(call need,zip git)
	mkdir -p build
	git archive --prefix=$(RELEASE)/ -o build/$(RELEASE).tar.gz $$(git stash create | grep . || echo HEAD)
	rm -f build/$(ROCK).src.rock build/$(COMMAND_ROCK).src.rock
	zip -qj build/$(ROCK).src.rock $(ROCKSPEC) build/$(RELEASE).tar.gz
	zip -qj build/$(COMMAND_ROCK).src.rock $(COMMAND_ROCKSPEC) build/$(RELEASE).tar.gz
	@echo "Wrote build/$(ROCK).src.rock and build/$(COMMAND_ROCK).src.rock"

rockspec:
	$(if $(URL),,$(error say where the repository is: make rockspec URL=git+file://$(CURDIR)))
	mkdir -p build
	for file in $(ROCKSPEC) $(COMMAND_ROCKSPEC); do \
	  sed -e '/^-- The archive/d' -e 's|^source = .*|source = { url = "$(URL)" }|' $$file >build/$${file##*/} || exit; done
	@echo "Wrote build/$(ROCK).rockspec and build/$(COMMAND_ROCK).rockspec"

# A Lua that `make setup` took from conda-forge has its own LuaRocks: Debian's is too old for Lua 5.5.
check-rocks: rock
	$(call need,luarocks unzip lua-argparse lua-yaml)
	$(MAKE) rockspec URL="git+file://$(CURDIR)"
	PATH="$(LUA_HOME)/bin:$$PATH" tools/check-rocks $(LUA) $(LUA_ABI) $(LUA_CFLAGS:-I%=%) build/$(ROCK) \
	  build/$(COMMAND_ROCK) $(COMMAND_ROCKSPEC)

# `make static`: libstatepack.a with the Lua layer inside, its header and a pkg-config file, in a folder that
# may be moved. BARE=1 leaves out OpenMP and every other library.

STATIC := $(BUILD)/static
STATIC_LIBRARY := $(STATIC)/lib/libstatepack.a
STATIC_FILES := $(STATIC_LIBRARY) $(STATIC)/include/statepack.h $(STATIC)/lib/pkgconfig/statepack.pc

# What a host in this tree builds with. It asks pkg-config, as any other would.
STATIC_FLAGS = $$($(PKG_CONFIG) --cflags --libs $(STATIC)/lib/pkgconfig/statepack.pc)

BARE_OPTIONS := BUILD=$(BUILD)-bare $(KNOWN_FEATURES:%=%=0) BARE=

.PHONY: static
ifeq ($(BARE),1)
static:
	$(MAKE) static $(BARE_OPTIONS)
else
static: $(STATIC_FILES)
	@echo "The library, its header and statepack.pc are in $(STATIC)"
endif

$(BUILD)/scripts: FORCE
	@$(call record,$(SCRIPTS))

$(BUILD)/scripts.c: tools/cmake/embed.cmake $(SCRIPTS) $(BUILD)/scripts
	$(call need,cmake)
	cmake "-DSCRIPTS=$$(echo $(SCRIPTS) | tr ' ' ';')" -DOUTPUT=$@ -P $<

$(BUILD)/scripts.o: $(BUILD)/scripts.c src/embed/host.h src/include/statepack.h $(BUILD)/flags
	$(CC) $(CPPFLAGS) $(CFLAGS) $(REQUIRED_CFLAGS) $(LUA_CFLAGS) -c -o $@ $<

# One object in which only the public names are global, so that ours cannot collide with the host's.
# Apple's linker hides them by itself, and Windows objects have no such notion.
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
$(STATIC_LIBRARY): $(OBJECTS) $(BUILD)/scripts.o $(BUILD)/objects
	@mkdir -p $(@D)
	@echo "  ar    $@"
	$(CC) -r -nostdlib -o $(BUILD)/statepack.o $(filter %.o,$^)
	$(if $(findstring apple,$(TARGET))$(filter dll,$(MODULE_SUFFIX)),,$(OBJCOPY) --localize-hidden $(BUILD)/statepack.o)
	rm -f $@
	$(AR) rcs $@ $(BUILD)/statepack.o

$(STATIC)/include/statepack.h: src/include/statepack.h
	@mkdir -p $(@D)
	cp $< $@

# It does not name Lua, since an engine brings its own.
$(STATIC)/lib/pkgconfig/statepack.pc: src/base/runtime.h $(BUILD)/flags
	@mkdir -p $(@D)
	printf '%s\n' 'prefix=$${pcfiledir}/../..' 'Name: statepack' \
	  'Description: Model state for Lua, built for lua$(LUA_VERSION)' \
	  "Version: $$(sed -n 's/^#define SP_VERSION "\(.*\)"/\1/p' $<)" 'Cflags: -I$${prefix}/include' \
	  'Libs: -L$${prefix}/lib -lstatepack $(strip $(FEATURE_LIBS))' >$@
