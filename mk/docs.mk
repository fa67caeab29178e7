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
