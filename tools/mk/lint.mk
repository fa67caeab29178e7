# `make format` and `make lint`. FILES=... narrows both to those files.

FILES = $(patsubst ./%,%,$(shell find . \( -name '.?*' -o -path ./build \) -prune -o -type f -print))
C_FILES = $(filter %.c %.h %.inc %.cpp,$(FILES))
LUA_FILES = $(filter %.lua,$(FILES))
PYTHON_FILES = $(filter %.py,$(FILES))

LINTERS := stylua=2.5 lua-language-server=3.17 ruff=0.16
LINTERS_READY := $(call stamp,linters,$(LINTERS))
WITH_LINTERS = PATH="$(dir $(LINTERS_READY))bin:$$PATH"

# $(call on,FILES,COMMAND) runs COMMAND on FILES, if there are any.
on = $(if $(strip $(1)),$(WITH_LINTERS) $(2) $(1))

$(LINTERS_READY):
	$(if $(HAVE_MICROMAMBA),tools/conda-env $(@D) $(LINTERS),$(call pip_env,$(@D),'ruff==0.16.*'))
	$(WITH_LINTERS); for tool in stylua lua-language-server; do \
	  command -v $$tool >/dev/null || { echo "Install $$tool, or micromamba to fetch it." >&2; exit 1; }; done
	touch $@

LINT_CHECKS := $(addprefix lint-,format lua python layers warnings types tidy)
.PHONY: format lint .lint-tools $(LINT_CHECKS)
lint: $(LINT_CHECKS)

.lint-tools: $(LINTERS_READY)
	$(call need,clang-format clang-tidy libomp-dev lua-check)

format: .lint-tools
	$(call on,$(C_FILES),clang-format -i)
	$(call on,$(LUA_FILES),stylua)
	$(call on,$(PYTHON_FILES),ruff check --quiet --select I --fix)
	$(call on,$(PYTHON_FILES),ruff format --quiet)

lint-format: .lint-tools
	$(call on,$(C_FILES),clang-format --dry-run --Werror)
	$(call on,$(LUA_FILES),stylua --check)
	$(call on,$(PYTHON_FILES),ruff format --quiet --diff)

lint-lua: .lint-tools
	$(call on,$(LUA_FILES),luacheck --quiet)

lint-python: .lint-tools
	$(call on,$(PYTHON_FILES),ruff check --quiet)

lint-layers: $(MODULE)
	tools/check-layers $(BUILD)

# A whole optimised build, since some warnings come from the optimiser.
STRICT_CFLAGS := -O2 -Wall -Wextra -Werror
lint-warnings:
	$(MAKE) all BUILD=$(BUILD)-warnings CFLAGS="$(STRICT_CFLAGS)"
	for file in $(filter-out src/%,$(filter %.c,$(C_FILES))); do \
	  $(CC) $(STRICT_CFLAGS) $(REQUIRED_CFLAGS) $(LUA_CFLAGS) -c -o $(BUILD)-warnings/other.o $$file || exit; done

lint-types: .lint-tools
	$(WITH_LINTERS) lua-language-server --check=lua --configpath=$(CURDIR)/.luarc.json --checklevel=Warning \
	  --logpath=$(abspath $(BUILD))/luals/log --metapath=$(abspath $(BUILD))/luals/meta

# One job for each file. Kernels are read as their widest build, which has the most code.
TIDY_ISA := $(lastword $(ISAS))
TIDY_JOBS := $(addprefix .tidy/,$(filter %.c,$(C_FILES)))
.PHONY: $(TIDY_JOBS)
lint-tidy: $(TIDY_JOBS)
$(TIDY_JOBS): .tidy/%: .lint-tools
	output=$$(clang-tidy --quiet $* -- $(REQUIRED_CFLAGS) $(LUA_CFLAGS:-I%=-isystem %) \
	  $(if $(filter src/kernel/%,$*),$(ISA_CFLAGS_$(TIDY_ISA)) -DSP_ISA=$(TIDY_ISA)) 2>&1) || \
	  { printf '%s\n' "$$output"; exit 1; }

# Holds the manual to the product.

PAGES := README.md $(wildcard docs/*.md docs/*/*.md)
PAGE_JOBS := $(addprefix .page/,$(PAGES))

.PHONY: check-docs check-links check-exports $(PAGE_JOBS)
check-docs: check-links check-exports $(PAGE_JOBS)

check-links:
	$(LUA) tools/check-links.lua $(PAGES)

check-exports: $(MODULE)
	$(WITH_MODULE) $(LUA) tools/check-exports.lua $(wildcard docs/reference/*.md) $$(find lua -name '*.lua')

# Blocks write files, so each page gets a scratch folder with a copy of the examples. V=1 shows what they print.
$(PAGE_JOBS): .page/%: $(MODULE)
	@echo "  page  $*"
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && cp -R examples "$$scratch" && cd "$$scratch" && \
	  $(WITH_MODULE) $(LUA) "$(CURDIR)/tools/run-page.lua" "$(CURDIR)" $* $(if $(filter 1,$(V)),,>/dev/null)
