/* A container is often shown every processor of its machine, but allowed the time of only a few. */
#ifndef SP_BASE_QUOTA_H
#define SP_BASE_QUOTA_H

/* How many processors' time Linux's control groups allow this process, rounded up. INT_MAX if they set no
 * limit, or there are none. `root` is put before /proc and /sys: "" for the real ones. */
int sp_cpu_quota(const char *root);

#endif
