/* The stat functions, which glibc has exported only since 2.33. See old_glibc.h. On 64-bit Linux
 * the kernel's structure is the C library's. */

#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HIDDEN __attribute__((visibility("hidden")))

HIDDEN int fstatat(int directory, const char* path, struct stat* status, int flags) {
  return (int)syscall(SYS_newfstatat, directory, path, status, flags);
}

HIDDEN int fstat(int fd, struct stat* status) { return (int)syscall(SYS_fstat, fd, status); }

HIDDEN int fstat64(int fd, struct stat64* status) { return fstat(fd, (struct stat*)status); }

HIDDEN int stat64(const char* path, struct stat64* status) {
  return fstatat(AT_FDCWD, path, (struct stat*)status, 0);
}
