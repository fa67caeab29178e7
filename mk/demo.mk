# The main job, on the shipped checkpoints, or on MODEL and, if given, OTHER.

.PHONY: demo
demo: $(MODULE)
	$(WITH_MODULE) $(LUA) examples/demo.lua $(if $(MODEL),$(call quote,$(MODEL)) $(if $(OTHER),$(call quote,$(OTHER))))
