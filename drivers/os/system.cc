#include "drivers/os/system.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/syscall.h>

#include <array>

#include "drivers/os/error.h"

namespace braid {

uint32_t secure_random() {
  uint32_t value = 0;
  checked(getrandom(&value, sizeof value, 0), "getrandom");
  return value;
}

SharedMemory::SharedMemory(const char* name, size_t bytes)
    : fd(checked(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create")) {
  checked(ftruncate(fd.get(), static_cast<off_t>(bytes)), "ftruncate");
  checked(fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "fcntl");
  mapping = bytes == kHugePageBytes ? Mapping::of_huge_page(fd.get()) : Mapping(fd.get(), bytes);
  if (!mapping) throw_errno("mmap");
  mapping.keep_resident();
}

EventPipe::EventPipe() {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
  reader = Fd(ends[0]);
  writer = Fd(ends[1]);
  checked(fcntl(writer.get(), F_SETFL, O_NONBLOCK), "fcntl");
}

Fd duplicate(int fd) { return Fd(checked(fcntl(fd, F_DUPFD_CLOEXEC, 0), "dup")); }

Fd open_process(pid_t pid) { return Fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))); }

bool await_readable(int fd, Nanos limit) {
  pollfd watched{fd, POLLIN, 0};
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(limit).count();
  return TEMP_FAILURE_RETRY(poll(&watched, 1, static_cast<int>(milliseconds))) > 0;
}

std::string read_all(int fd) {
  std::string text;
  std::array<char, 65536> chunk;
  while (const ssize_t size =
             checked(TEMP_FAILURE_RETRY(read(fd, chunk.data(), chunk.size())), "read")) {
    text.append(chunk.data(), size);
  }
  return text;
}

void write_all(int fd, std::string_view text) {
  while (!text.empty()) {
    text.remove_prefix(checked(TEMP_FAILURE_RETRY(write(fd, text.data(), text.size())), "write"));
  }
}

std::string read_file(const std::filesystem::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw_errno("cannot read " + path.string());
  return read_all(file.get());
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file) throw_errno("cannot write " + path.string());
  write_all(file.get(), text);
}

}  // namespace braid
