# Runs the examples, each of which raises an error unless it has done its work.

EXAMPLES := examples/soup.lua examples/ema.lua examples/cartpole.lua
EXAMPLE_JOBS := $(addprefix .run/,$(EXAMPLES))

.PHONY: examples $(EXAMPLE_JOBS)
examples: $(EXAMPLE_JOBS)

# The output is held back, so that examples which run at once do not mix their lines.
$(EXAMPLE_JOBS): .run/%: $(MODULE)
	output=$$($(WITH_MODULE) $(LUA) $* 2>&1); status=$$?; printf '== %s\n%s\n' $* "$$output"; exit $$status
