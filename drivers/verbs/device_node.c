/* UCX skips a device unless /dev/infiniband/<dev_name> is a character device, which it never opens.
 * The shim's dev_name is "../null", so an empty directory is enough, but only root can make one.
 * Where there is none, `braid run` preloads this, which resolves that one path without it. */

#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Volatile, since the C library declares that its callers pass no null, and some do. */
static const char* resolve(const char* volatile path) {
  return path != NULL && strcmp(path, "/dev/infiniband/../null") == 0 ? "/dev/null" : path;
}

int access(const char* path, int mode) { return faccessat(AT_FDCWD, resolve(path), mode, 0); }

int stat(const char* path, struct stat* status) {
  return fstatat(AT_FDCWD, resolve(path), status, 0);
}

/* What stat is in programs that were built for a C library before 2.33. */
int __xstat(int version, const char* path, struct stat* status) {
  (void)version;
  return fstatat(AT_FDCWD, resolve(path), status, 0);
}
