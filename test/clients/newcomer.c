// A program that has nothing to do with Braid, and a page where a client had its buffer. It writes
// a byte when it is ready, waits for the end of its input, and exits with 0 if the page is still
// blank.
//
// Usage: newcomer ADDRESS

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kPageBytes = 4096, kTouched = 1, kBroken = 2 };

int main(int argc, char** argv) {
  if (argc != 2) return kBroken;
  void* const wanted = (void*)strtoull(argv[1], NULL, 0);
  const volatile char* page =
      mmap(wanted, kPageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page != wanted || write(STDOUT_FILENO, "", 1) < 0) return kBroken;
  for (char byte; read(STDIN_FILENO, &byte, 1) > 0;) continue;
  for (int at = 0; at < kPageBytes; ++at) {
    if (page[at] != 0) return kTouched;
  }
  return 0;
}
