# The main job, on the shipped checkpoints, or on MODEL and, if given, OTHER.

.PHONY: demo
demo: $(MODULE)
	$(WITH_MODULE) $(LUA) examples/demo.lua $(if $(MODEL),$(call quote,$(MODEL)) $(if $(OTHER),$(call quote,$(OTHER))))

# Runs the examples, each of which raises an error unless it has done its work.

EXAMPLES := examples/soup.lua examples/ema.lua examples/cartpole.lua examples/crowd.lua examples/ppo.lua examples/fit_merge.lua
EXAMPLE_JOBS := $(addprefix .run/,$(EXAMPLES))

.PHONY: examples $(EXAMPLE_JOBS)
examples: $(EXAMPLE_JOBS)

# The output is held back, so that examples which run at once do not mix their lines.
$(EXAMPLE_JOBS): .run/%: $(MODULE)
	output=$$($(WITH_MODULE) $(LUA) $* 2>&1); status=$$?; printf '== %s\n%s\n' $* "$$output"; exit $$status

# Benchmarks. ARGS picks groups or rows, as in ARGS="map soup/swarm". ISA=avx2 holds both sides to AVX2.

HELD_TO_avx2 := STATEPACK_ISA=avx2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 \
  XLA_FLAGS=--xla_cpu_max_isa=AVX2

.PHONY: bench bench-files
bench: $(MODULE) $(PYTHON_READY)
	$(call need,luajit)
	$(WITH_MODULE) $(HELD_TO_$(ISA)) LUA=$(LUA) $(PYTHON) tools/bench/run.py $(ARGS)

bench-files: $(MODULE) $(PYTHON_READY)
	$(WITH_MODULE) $(PYTHON) tools/bench/files.py $(ARGS)

# Programs that embed Lua: the C API's tests, the engine, LÖVE and Neovim examples, and the frame benchmark.

HOSTS := $(BUILD)/hosts
HOST_CFLAGS = $(CPPFLAGS) $(CFLAGS) -std=c11 -D_DEFAULT_SOURCE -Wall -Wextra $(LUA_CFLAGS)
HOST_TESTS := $(wildcard spec/host/*.c)
HOST_TEST_FLAGS = $(filter -DSP_HAVE_%,$(FEATURE_CFLAGS)) $(if $(filter OPENMP,$(FEATURES)),-DHAVE_OPENMP) -pthread

# $(call link_host,FLAGS)
define link_host
@mkdir -p $(@D)
@echo "  host  $@"
$(CC) $(HOST_CFLAGS) $(LDFLAGS) -o $@ $(filter %.c,$^) $(1) $(LUA_LIBS) -lm
endef

# The tests run twice: with the static library, and with the module that lua_close tries to unload.
$(HOSTS)/linked-tests: $(HOST_TESTS) spec/host/check.h $(STATIC_FILES)
	$(call link_host,$(HOST_TEST_FLAGS) -DLINKED $(STATIC_FLAGS))

$(HOSTS)/loaded-tests: $(HOST_TESTS) spec/host/check.h src/include/statepack.h $(BUILD)/flags
	$(call link_host,$(HOST_TEST_FLAGS) -Isrc/include)

$(BUILD)/plugin.$(MODULE_SUFFIX): spec/host/plugin.cpp src/include/statepack.h $(BUILD)/flags
	$(call need,g++)
	$(CXX) -std=c++11 -Wall -Wextra -pedantic -Werror -fPIC -Isrc/include $(LUA_CFLAGS:-I%=-isystem %) \
	  $(filter-out %nodelete,$(MODULE_LDFLAGS)) -o $@ $<

$(HOSTS)/engine: examples/engine/main.c $(STATIC_FILES)
	$(call link_host,$(STATIC_FLAGS))

$(HOSTS)/frame $(HOSTS)/frame.exe: tools/bench/frame.c $(STATIC_FILES)
	$(call link_host,$(STATIC_FLAGS))

# A locale with a decimal comma, built here so that the system's list stays as it is.
LOCALES := $(abspath $(TOOLS))/locales
$(LOCALES)/de_DE.UTF-8:
	$(call need,locales)
	mkdir -p $(@D)
	localedef -i de_DE -f UTF-8 $@

.PHONY: test-host sanitize-host example-engine example-love example-imitate test-examples test-engine test-love test-neovim bench-frame

# ARGS picks the tests whose names contain it.
HOST_WAYS := linked loaded
test-host: $(HOST_WAYS:%=$(HOSTS)/%-tests) $(MODULE) $(BUILD)/plugin.$(MODULE_SUFFIX) \
  $(if $(findstring linux,$(TARGET)),$(LOCALES)/de_DE.UTF-8)
	for way in $(HOST_WAYS); do \
	  printf '%s: ' $$way; $(WITH_MODULE) LOCPATH=$(LOCALES) $(HOSTS)/$$way-tests $(ARGS) || exit; done

# ThreadSanitizer can follow only LLVM's OpenMP, through its Archer tool.
sanitize-host:
	$(call need,clang libomp-dev libclang-rt-dev)
	ASAN_OPTIONS=allocator_may_return_null=1 $(MAKE) test-host HOST_WAYS=linked CC="$(if $(findstring gcc,$(CC)),$(CC),gcc)" \
	  BUILD=$(SANITIZE_BUILD) \
	  CFLAGS="$(SANITIZE_CFLAGS)" KERNEL_CFLAGS="$(filter-out -O%,$(KERNEL_CFLAGS))"
	TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1 die_after_fork=0" \
	  $(MAKE) test-host HOST_WAYS=linked CC=clang BUILD=$(BUILD)-races ISAS=base \
	  CFLAGS="-O1 -g1 -fsanitize=thread" KERNEL_CFLAGS="$(filter-out -O%,$(KERNEL_CFLAGS)) -Wno-pass-failed"

# While the engine runs, a trainer saves weights of the wrong layout, and then of the right one.
ENGINE_WEIGHTS := $(HOSTS)/weights.safetensors
TRAIN = $(WITH_MODULE) $(LUA) examples/engine/train.lua
define run_engine
rm -f $(ENGINE_WEIGHTS)
$(TRAIN) $(HOSTS)/wrong.safetensors 12
$(TRAIN) $(HOSTS)/right.safetensors
{ $(HOSTS)/engine examples/engine/agents.lua $(ENGINE_WEIGHTS) 5 && echo "closed cleanly"; } | \
while IFS= read -r line; do \
  printf '%s\n' "$$line"; \
  case $$line in \
    "second 1:"*) mv $(HOSTS)/wrong.safetensors $(ENGINE_WEIGHTS) ;; \
    "second 2:"*) mv $(HOSTS)/right.safetensors $(ENGINE_WEIGHTS) ;; \
  esac; \
done | tee $(HOSTS)/engine.log
endef

example-engine: $(HOSTS)/engine $(MODULE)
	$(run_engine)

test-engine: example-engine
	awk '/entry .*expected \[200,16,8\], got \[200,12,8\]/ { refused++ } /loaded new weights/ { loaded++ } \
	  /agents.lua.*has revoked/ { revoked++ } /^second 2:/ { before = $$3 } /^second 5:/ { after = $$3 } \
	  /closed cleanly/ { closed++ } \
	  END { exit !(closed && refused == 1 && loaded == 1 && revoked == 1 && after > 5 * before) }' $(HOSTS)/engine.log

ifeq ($(LUA_VERSION),jit)
example-love example-imitate: example-%: $(MODULE)
	$(call need,love)
	$(WITH_MODULE) love examples/$*

# The second game is laid out as docs/embedding.md says to ship one, and starts from another folder.
GAME := $(abspath $(BUILD))/game
IN_XVFB := timeout 300 xvfb-run -a -s "-screen 0 1024x768x24"
test-love: $(MODULE) portable
	$(call need,love xvfb xauth libgl1 libgl1-mesa-dri zip)
	$(WITH_MODULE) $(IN_XVFB) love examples/love 12 $(BUILD)/love.png
	$(WITH_MODULE) $(IN_XVFB) love examples/imitate 3000
	rm -rf $(GAME) && mkdir -p $(GAME)/statepack $(GAME)/source
	cp $(PORTABLE)/statepack/core.so $(GAME)/statepack
	! readelf -d $(GAME)/statepack/core.so | grep NEEDED | grep -Ev 'lib(c|m|g?omp)[.]so|ld-linux'
	cp -R spec/host/love/*.lua lua/statepack $(GAME)/source
	$(WITH_MODULE) $(LUA) spec/host/love/pack.lua $(GAME)/source/weights.safetensors
	cd $(GAME)/source && zip -qr ../game.love .
	cd / && env -u LUA_PATH -u LUA_CPATH $(IN_XVFB) love $(GAME)/game.love
else
example-love example-imitate test-love:
	$(MAKE) setup $@ LUA_VERSION=jit BUILD=$(dir $(BUILD))luajit
endif

# Neovim's package managers build rocks against Lua 5.1's own headers. Lua 5.1 itself must refuse the result.
NEOVIM_ROCKS := $(abspath $(dir $(BUILD)))/neovim
test-neovim:
	$(call need,neovim luarocks lua5.1 liblua5.1-0-dev)
	env -u MAKEFLAGS -u MAKELEVEL luarocks --lua-version 5.1 --tree $(NEOVIM_ROCKS) make --deps-mode none $(ROCKSPEC) \
	  CC="$(CC)" CFLAGS="$(CFLAGS)" LUA_INCDIR=/usr/include/lua5.1 >/dev/null
	eval "$$(luarocks --lua-version 5.1 --tree $(NEOVIM_ROCKS) path)" && \
	  nvim --headless --clean -n -c 'luafile spec/host/neovim.lua' </dev/null && \
	  lua5.1 -l statepack -e '' 2>&1 | grep -q 'needs Lua 5.4, Lua 5.5 or LuaJIT'

test-examples: test-engine
	$(MAKE) test-love test-neovim

# On this Lua, and then on LuaJIT.
bench-frame: $(HOSTS)/frame
	$<
ifneq ($(LUA_VERSION),jit)
	$(MAKE) setup $@ LUA_VERSION=jit BUILD=$(dir $(BUILD))luajit
endif
