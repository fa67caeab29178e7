#include "base/quota.h"
#include "base/checked.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PATH_BYTES 1024

static FILE *open_in(const char *folder, const char *name) {
  char path[2 * MAX_PATH_BYTES];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return fopen(path, "r");
}

/* The file's first or second word. 0 if it is no number, or there is no such file. */
static int64_t read_number(const char *folder, const char *name, bool second) {
  FILE *file = open_in(folder, name);
  if (!file) return 0;
  char line[64];
  const char *word = fgets(line, sizeof line, file);
  fclose(file);
  if (word && second) word = strchr(word, ' ');
  return word ? strtoll(word, NULL, 10) : 0;
}

/* Without a limit, version 1 gives a quota of -1, and version 2 "max". */
static int64_t quota_of_group(const char *folder, bool version_2) {
  int64_t quota = read_number(folder, version_2 ? "cpu.max" : "cpu.cfs_quota_us", false);
  if (quota <= 0) return INT_MAX;
  int64_t period = read_number(folder, version_2 ? "cpu.max" : "cpu.cfs_period_us", version_2);
  return period > 0 ? sp_ceil_div(quota, period) : INT_MAX;
}

/* A group is held to its ancestors' limits too. A container may be told its path on the host while its own
 * group is mounted at the top, and going up finds that as well. */
static int64_t quota_along_path(const char *root, const char *group, bool version_2) {
  char folder[MAX_PATH_BYTES];
  int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, version_2 ? "" : "/cpu");
  strncat(folder, group, sizeof folder - strlen(folder) - 1);
  for (int64_t quota = INT_MAX;;) {
    quota = sp_min(quota, quota_of_group(folder, version_2));
    char *slash = strrchr(folder, '/');
    if (slash - folder < top) return quota;
    *slash = '\0';
  }
}

static bool lists_cpu(const char *controllers) {
  for (const char *at = controllers; (at = strstr(at, "cpu")); at++)
    if ((at == controllers || at[-1] == ',') && (at[3] == ',' || at[3] == '\0')) return true;
  return false;
}

int sp_cpu_quota(const char *root) {
  FILE *file = open_in(root, "proc/self/cgroup");
  if (!file) return INT_MAX;
  int64_t quota = INT_MAX;
  /* Each line is NUMBER:CONTROLLERS:PATH, and version 2's has no controllers. */
  for (char line[MAX_PATH_BYTES]; fgets(line, sizeof line, file);) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group) continue;
    *group++ = '\0';
    bool version_2 = *controllers == '\0';
    if (version_2 || lists_cpu(controllers)) quota = sp_min(quota, quota_along_path(root, group, version_2));
  }
  fclose(file);
  return (int)quota;
}
