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
