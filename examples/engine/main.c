/* A small engine. At 60 Hz it moves 200 agents towards their goals, steered by a script that reads and
 * writes the engine's own buffers. Whenever the weights file changes, the script is offered it.
 *
 * Usage: engine SCRIPT WEIGHTS SECONDS */
#include <statepack.h>

#include <lauxlib.h>
#include <lualib.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

enum { AGENTS = 200, SENSORS = 8, RATE = 60 };

typedef struct {
  float x, y, vx, vy, goal_x, goal_y;
} Agent;

typedef struct {
  Agent agents[AGENTS];
  float sensors[AGENTS][SENSORS];
  int64_t actions[AGENTS]; /* 1 to 4: east, west, north, south */
  int goals;               /* reached since the last report */
} World;

/* The script's two functions stay on the stack. */
enum { THINK = 1, RELOAD };

static float anywhere(void) { return 2 * (float)rand() / (float)RAND_MAX - 1; }

static void place_goal(Agent *agent) {
  agent->goal_x = anywhere();
  agent->goal_y = anywhere();
}

static void sense(World *world) {
  for (int i = 0; i < AGENTS; i++) {
    const Agent *a = &world->agents[i];
    float dx = a->goal_x - a->x, dy = a->goal_y - a->y, distance = hypotf(dx, dy) + 1e-6f;
    const float seen[SENSORS] = {dx / distance, dy / distance, a->vx, a->vy, dx, dy, a->x, a->y};
    for (int s = 0; s < SENSORS; s++) world->sensors[i][s] = seen[s];
  }
}

static void move(World *world) {
  for (int i = 0; i < AGENTS; i++) {
    Agent *a = &world->agents[i];
    int64_t action = world->actions[i];
    a->vx = 0.8f * a->vx + 0.4f * (float)((action == 1) - (action == 2));
    a->vy = 0.8f * a->vy + 0.4f * (float)((action == 3) - (action == 4));
    a->x = fmaxf(-1, fminf(1, a->x + a->vx / RATE));
    a->y = fmaxf(-1, fminf(1, a->y + a->vy / RATE));
    if (hypotf(a->goal_x - a->x, a->goal_y - a->y) < 0.08f) {
      place_goal(a);
      world->goals++;
    }
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void wait_until(double deadline) {
  double left = deadline - now();
  if (left > 0) nanosleep(&(struct timespec){.tv_nsec = (long)(left * 1e9)}, NULL);
}

/* A script's error is reported, and the engine goes on. */
static bool call(lua_State *L, int arguments, int results) {
  if (lua_pcall(L, arguments, results, 0) == 0) return true;
  printf("  script error: %s\n", lua_tostring(L, -1));
  lua_pop(L, 1);
  return false;
}

static bool start_script(lua_State *L, const char *path, World *world) {
  StatepackView sensors = {.data = world->sensors,
                           .dtype = "f32",
                           .rank = 2,
                           .shape = (int64_t[]){AGENTS, SENSORS},
                           .readonly = true};
  StatepackView actions = {.data = world->actions, .dtype = "i64", .rank = 1, .shape = (int64_t[]){AGENTS}};

  luaL_openlibs(L);
  if (luaL_loadfile(L, path) != 0) {
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
    return false;
  }
  if (!statepack_preload(L) || !statepack_limit_memory(L, 16 << 20) || !statepack_allow_files(L, false) ||
      !statepack_lend(L, &sensors, NULL, NULL) || !statepack_lend(L, &actions, NULL, NULL)) {
    fprintf(stderr, "%s\n", statepack_error(L));
    return false;
  }
  return call(L, 2, 2);
}

/* The engine reads the file, as it would from its own archive; the script sees only bytes. */
static void reload_if_changed(lua_State *L, const char *path, struct stat *last) {
  struct stat found;
  if (stat(path, &found) != 0) return;
  if (found.st_ino == last->st_ino && found.st_mtime == last->st_mtime && found.st_size == last->st_size)
    return;
  *last = found;
  FILE *file = fopen(path, "rb");
  if (!file) return;
  char *bytes = malloc((size_t)found.st_size + 1);
  if (bytes) {
    lua_pushvalue(L, RELOAD);
    lua_pushlstring(L, bytes, fread(bytes, 1, (size_t)found.st_size, file));
    puts(call(L, 1, 0) ? "  loaded new weights" : "  kept the old weights");
  }
  free(bytes);
  fclose(file);
}

static void run(lua_State *L, World *world, const char *weights, long seconds) {
  struct stat last = {0};
  double start = now(), thinking = 0;
  for (long frame = 1; frame <= seconds * RATE; frame++) {
    reload_if_changed(L, weights, &last);
    sense(world);
    double before = now();
    lua_pushvalue(L, THINK);
    call(L, 0, 0);
    thinking += now() - before;
    move(world);
    if (frame % RATE == 0) {
      printf("second %ld: %3d goals reached, %.0f us a frame in the script\n", frame / RATE, world->goals,
             thinking / RATE * 1e6);
      fflush(stdout);
      world->goals = 0;
      thinking = 0;
    }
    wait_until(start + (double)frame / RATE);
  }
}

int main(int argc, char **argv) {
  long seconds = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
  if (seconds <= 0) {
    fprintf(stderr, "usage: %s SCRIPT WEIGHTS SECONDS\n", argv[0]);
    return 2;
  }
  World *world = calloc(1, sizeof *world);
  lua_State *L = luaL_newstate();
  bool started = world && L && start_script(L, argv[1], world);
  if (started) {
    for (int i = 0; i < AGENTS; i++) place_goal(&world->agents[i]);
    run(L, world, argv[2], seconds);

    /* The level is over. Whatever the script has kept, it cannot reach this memory again. */
    puts("unloading the level");
    statepack_revoke(L, world, sizeof *world);
  }
  free(world);
  if (started) {
    lua_pushvalue(L, THINK);
    call(L, 0, 0);
  }
  if (L) lua_close(L);
  return !started;
}
