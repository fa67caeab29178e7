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

$(BUILD)/scripts.o: $(BUILD)/scripts.c src/bind/host.h src/include/statepack.h $(BUILD)/flags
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
