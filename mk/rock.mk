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
