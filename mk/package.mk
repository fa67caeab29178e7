# Installs where Lua looks by default. LuaJIT shares Lua 5.1's folders.

PREFIX ?= /usr/local
LUA_ABI := $(LUA_VERSION:jit=5.1)
LUADIR ?= $(PREFIX)/share/lua/$(LUA_ABI)
LIBDIR ?= $(PREFIX)/lib/lua/$(LUA_ABI)
INCDIR ?= $(PREFIX)/include
TYPESDIR ?= $(PREFIX)/share/statepack/types

# $(call put,FILES,FOLDER)
put = for file in $(1); do install -d "$(DESTDIR)$(2)" && install -m 644 $$file "$(DESTDIR)$(2)" || exit; done

.PHONY: install uninstall
install: $(MODULE)
	$(call put,$(MODULE),$(LIBDIR)/statepack)
	cd lua && find statepack -name '*.lua' | while read -r source; do \
	  $(call put,$$source,$(LUADIR)/$$(dirname $$source)); done
	$(call put,$(wildcard src/include/*.h),$(INCDIR))
	$(call put,$(wildcard lua/types/*.lua),$(TYPESDIR))
	@echo "Installed statepack in $(DESTDIR)$(LUADIR) and $(DESTDIR)$(LIBDIR)"

uninstall:
	rm -rf "$(DESTDIR)$(LIBDIR)/statepack" "$(DESTDIR)$(LUADIR)/statepack"
	rm -f $(foreach file,$(notdir $(wildcard src/include/*.h)),"$(DESTDIR)$(INCDIR)/$(file)") \
	  $(foreach file,$(notdir $(wildcard lua/types/*.lua)),"$(DESTDIR)$(TYPESDIR)/$(file)")

# LuaRocks packages, which land in build/.

ROCKSPEC := $(wildcard rockspec/statepack-*.rockspec)
ROCK := $(basename $(notdir $(ROCKSPEC)))
# statepack-X.Y.Z, without the rockspec's revision
RELEASE := statepack-$(word 2,$(subst -, ,$(ROCK)))

.PHONY: rock rockspec rock-install check-rocks
# What LuaRocks runs. Under sudo its build would stay in the user's folder, where only root could remove it.
rock-install: install
	rm -rf $(BUILD)
	rmdir $(dir $(BUILD)) 2>/dev/null || true

# Packs the files that git tracks, as they are now. A source rock is a zip of the rockspec and the
# archive; `luarocks pack` would want the archive's absolute path written into the rockspec.
rock:
	$(call need,zip git)
	mkdir -p build
	git archive --prefix=$(RELEASE)/ -o build/$(RELEASE).tar.gz $$(git stash create | grep . || echo HEAD)
	rm -f build/$(ROCK).src.rock
	zip -qj build/$(ROCK).src.rock $(ROCKSPEC) build/$(RELEASE).tar.gz
	@echo "Wrote build/$(ROCK).src.rock"

rockspec:
	$(if $(URL),,$(error say where the repository is: make rockspec URL=git+file://$(CURDIR)))
	mkdir -p build
	sed -e '/^-- The archive/d' -e 's|^source = .*|source = { url = "$(URL)" }|' $(ROCKSPEC) >build/$(ROCK).rockspec
	@echo "Wrote build/$(ROCK).rockspec"

# A Lua that `make setup` took from conda-forge has its own LuaRocks: Debian's is too old for Lua 5.5.
check-rocks: rock
	$(call need,luarocks unzip)
	$(MAKE) rockspec URL="git+file://$(CURDIR)"
	PATH="$(LUA_HOME)/bin:$$PATH" tools/check-rocks $(LUA) $(LUA_ABI) $(LUA_CFLAGS:-I%=%) build/$(ROCK)

# `make static`: libstatepack.a with the Lua layer inside, its header and a pkg-config file, in a folder that
# may be moved. BARE=1 leaves out OpenMP and every other library.

STATIC := $(BUILD)/static
STATIC_LIBRARY := $(STATIC)/lib/libstatepack.a
STATIC_FILES := $(STATIC_LIBRARY) $(STATIC)/include/statepack.h $(STATIC)/lib/pkgconfig/statepack.pc
SCRIPTS := $(sort $(shell find lua/statepack -name '*.lua'))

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

$(BUILD)/scripts.c: tools/embed-lua $(SCRIPTS) $(BUILD)/scripts
	tools/embed-lua $(SCRIPTS) >$@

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
