# `make faults` fails each allocation and file call in turn, under ASan and UBSan: see spec/faults/main.c.
# ARGS picks the cases that contain it.

FAULTS_SOURCES := $(wildcard spec/faults/*.c)
WRAPPED = $(shell awk -F ', ' '/^WRAP/ { print $$2 }' spec/faults/inject.c)

.PHONY: faults .run-faults
faults:
	+$(SANITIZED_MAKE) .run-faults

# Most of a trial's time would go to recording where each of Lua's blocks was allocated.
.run-faults: $(BUILD)/faults
	rm -rf $<-files && mkdir $<-files
	LC_ALL=C ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=8:$$ASAN_OPTIONS $< $<-files "$$ARGS"

# The linker can only wrap a library's calls if it links that library statically.
$(BUILD)/faults: $(FAULTS_SOURCES) $(wildcard spec/faults/*.h) $(OBJECTS)
	@echo "  link  $@"
	$(CC) $(CFLAGS) $(REQUIRED_CFLAGS) $(LUA_CFLAGS) -Wall -Wextra $(LDFLAGS) $(WRAPPED:%=-Wl,--wrap=%) -o $@ \
	  $(filter %.c %.o,$^) -Wl,-Bstatic $(JANSSON_LIBS) $(MINIZIP_LIBS) -Wl,-Bdynamic \
	  $(filter-out $(JANSSON_LIBS) $(MINIZIP_LIBS),$(FEATURE_LIBS)) $(LUA_LIBS)
