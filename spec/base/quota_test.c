/* Reads the processor quota from copies of what Linux shows in /proc and /sys. Usage: quota_test EMPTY_FOLDER
 */
#include "base/quota.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define GROUPS "proc/self/cgroup"
#define V1 "sys/fs/cgroup/cpu/"
#define V2 "sys/fs/cgroup/"

/* clang-format off */
static const struct {
  const char *name;
  int quota;
  const char *files[5][2]; /* path and text */
} cases[] = {
  {"no control groups", INT_MAX, {{NULL}}},
  {"v2 without a limit", INT_MAX, {{GROUPS, "0::/\n"}, {V2 "cpu.max", "max 100000\n"}}},
  {"v2 rounds up", 3, {{GROUPS, "0::/\n"}, {V2 "cpu.max", "250000 100000\n"}}},
  {"v2 below one processor", 1, {{GROUPS, "0::/\n"}, {V2 "cpu.max", "1000 100000\n"}}},
  {"v2 with a stricter ancestor", 2,
   {{GROUPS, "0::/a/b/c\n"}, {V2 "a/cpu.max", "100000 50000\n"}, {V2 "a/b/cpu.max", "max 100000\n"},
    {V2 "a/b/c/cpu.max", "800000 100000\n"}}},
  {"v1 without a limit", INT_MAX,
   {{GROUPS, "3:cpu,cpuacct:/\n"}, {V1 "cpu.cfs_quota_us", "-1\n"}, {V1 "cpu.cfs_period_us", "100000\n"}}},
  {"v1 with its group mounted at the top", 4,
   {{GROUPS, "4:memory:/docker/f0\n3:cpuacct,cpu:/docker/f0\n0::/\n"}, {V1 "cpu.cfs_quota_us", "400000\n"},
    {V1 "cpu.cfs_period_us", "100000\n"}}},
  {"v1 with another path for cpuset", INT_MAX,
   {{GROUPS, "5:cpuset:/other\n3:cpu:/own\n"}, {V1 "other/cpu.cfs_quota_us", "100000\n"},
    {V1 "other/cpu.cfs_period_us", "100000\n"}}},
  {"nonsense", INT_MAX, {{GROUPS, "what\n:\n0::/\n"}, {V2 "cpu.max", "5"}}},
};
/* clang-format on */

static void write_file(const char *root, const char *name, const char *text) {
  char path[2048];
  snprintf(path, sizeof path, "%s/%s", root, name);
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0700);
  }
  FILE *file = fopen(path, "w");
  if (!file) return;
  fputs(text, file);
  fclose(file);
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  int failed = 0, count = (int)(sizeof cases / sizeof *cases);
  for (int i = 0; i < count; i++) {
    char root[1024];
    snprintf(root, sizeof root, "%s/%d", argv[1], i);
    for (int f = 0; cases[i].files[f][0]; f++) write_file(root, cases[i].files[f][0], cases[i].files[f][1]);
    int quota = sp_cpu_quota(root);
    if (quota == cases[i].quota) continue;
    printf("%s: expected %d, got %d\n", cases[i].name, cases[i].quota, quota);
    failed++;
  }
  printf("%d passed, %d failed\n", count - failed, failed);
  return failed > 0;
}
