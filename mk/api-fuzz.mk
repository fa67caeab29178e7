# `make fuzz-api` makes CALLS random calls under the sanitizers, in rounds from SEED on, and `make fuzz-api-plain`
# does so on the ordinary build. TRACE=1 prints each call before it is made. Both need Lua 5.4.

CALLS := 20000
SEED := 1

.PHONY: fuzz-api fuzz-api-plain
fuzz-api: .sanitizer-preload
	+$(SANITIZED_MAKE) fuzz-api-plain

# Random strings serve as paths, so it runs in a folder of its own.
fuzz-api-plain: $(MODULE)
	folder=$$(mktemp -d) && trap 'rm -r "$$folder"' EXIT && cd "$$folder" && \
	  export LUA_PATH="$(CURDIR)/?.lua" OMP_WAIT_POLICY=passive && \
	  $(WITH_MODULE) $(LUA) $(CURDIR)/fuzz/api/main.lua $(CALLS) $(SEED)
