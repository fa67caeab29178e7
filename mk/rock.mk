# LuaRocks packages, which land in build/.

ROCKSPEC := $(wildcard rockspec/statepack-*.rockspec)
ROCK := $(basename $(notdir $(ROCKSPEC)))
# statepack-X.Y.Z, without the rockspec's revision
RELEASE := statepack-$(word 2,$(subst -, ,$(ROCK)))

.PHONY: rock rockspec check-rocks
# Packs the files that git tracks, as they are now.
rock:
	$(call need,luarocks zip unzip git)
	mkdir -p build
	git archive --prefix=$(RELEASE)/ -o build/$(RELEASE).tar.gz $$(git stash create | grep . || echo HEAD)
	cd build && luarocks pack ../$(ROCKSPEC)

rockspec:
	$(if $(URL),,$(error say where the repository is: make rockspec URL=git+file://$(CURDIR)))
	mkdir -p build
	sed -e '/^-- The archive/d' -e 's|^source = .*|source = { url = "$(URL)" }|' $(ROCKSPEC) >build/$(ROCK).rockspec
	@echo "Wrote build/$(ROCK).rockspec"

check-rocks: rock
	$(MAKE) rockspec URL="git+file://$(CURDIR)"
	tools/check-rocks $(LUA) $(LUA_ABI) $(LUA_CFLAGS:-I%=%) build/$(ROCK)
