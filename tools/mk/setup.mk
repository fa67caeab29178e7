# Installs what is missing to build and test. Other targets install what only they need.

# $(call need,PACKAGES), as a line of a recipe, installs those Debian packages that are missing.
need = tools/need-packages $(1)

# $(call stamp,NAME,PACKAGES) is the file which says that $(TOOLS)/NAME has PACKAGES. It is named after the
# list, so that a changed list is installed, but a fresh checkout beside the same tools installs nothing.
stamp = $(abspath $(TOOLS))/$(1)/.ready-$(firstword $(shell echo '$(2)' | cksum))

HAVE_MICROMAMBA := $(shell command -v micromamba)

# $(call pip_env,DIR,PACKAGES) stands in for tools/conda-env on machines without micromamba.
define pip_env
$(call need,python3-venv)
@echo "  pip   $(2)"
python3 -m venv $(1)
$(1)/bin/python -m pip install --quiet $(2)
endef

LUA_PACKAGES_5.4 := lua5.4 liblua5.4-dev
LUA_PACKAGES_jit := luajit libluajit-5.1-dev
PACKAGES := gcc libc6-dev pkg-config libjansson-dev libminizip-dev zlib1g-dev libsleef-dev \
  libpcre2-dev libdlpack-dev lua-busted lua-argparse lua-yaml luarocks \
  $(LUA_PACKAGES_$(LUA_VERSION)) $(if $(findstring clang,$(CC)),clang libomp-dev)

.PHONY: setup
setup:
	$(call need,$(PACKAGES))
ifeq ($(LUA_PACKAGES_$(LUA_VERSION))$(LUA_PACKAGE)$(wildcard $(LUA_HOME)/bin/luarocks),)
	tools/conda-env $(LUA_HOME) lua=$(LUA_VERSION) luarocks
endif

# tools/mk/config.mk looks at the machine while make reads it, which is too early in `make setup test`. Make
# starts over once it has remade a file that it includes, so have it remake one, after setup.
ifneq ($(and $(filter setup,$(MAKECMDGOALS)),$(filter-out setup,$(MAKECMDGOALS))),)
ifndef MAKE_RESTARTS
$(shell rm -f $(BUILD)/after-setup.mk)
include $(BUILD)/after-setup.mk
$(BUILD)/after-setup.mk: setup
	@mkdir -p $(@D) && touch $@
endif
endif
