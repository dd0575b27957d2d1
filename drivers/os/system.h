// Small wrappers over Linux. Those that can fail throw std::system_error.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "drivers/os/bare/fd.h"
#include "drivers/os/bare/mapping.h"
#include "transport/base/bytes.h"
#include "transport/base/time.h"

namespace braid {

inline Nanos monotonic_now() { return std::chrono::steady_clock::now().time_since_epoch(); }

/// Not guessable from earlier results.
uint32_t secure_random();

/// Zeroed memory to share with another process, which cannot shrink it under our mapping, or have
/// it swapped out.
struct SharedMemory {
  SharedMemory(const char* name, size_t bytes);

  Fd fd;
  Mapping mapping;
};

/// A pipe whose writer never blocks, whatever the reader does.
struct EventPipe {
  EventPipe();

  Fd reader;
  Fd writer;
};

/// Another descriptor for the same file.
Fd duplicate(int fd);

/// Readable once the process has ended. Empty when there is no such process.
Fd open_process(pid_t pid);

/// False when the time passes first.
bool await_readable(int fd, Nanos limit);

std::string read_all(int fd);
void write_all(int fd, std::string_view text);
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace braid
