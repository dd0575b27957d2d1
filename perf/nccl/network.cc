#include "perf/nccl/network.h"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <thread>

#include "transport/base/time.h"

namespace braid::nccl {
namespace {

constexpr int kHostMemory = 1;
constexpr int kNoTrafficClass = -1;

using Address = std::array<char, 128>;

}  // namespace

// A release that has fewer arguments at the end ignores the rest.
template <class... Arguments>
[[gnu::no_sanitize("undefined")]] void Network::call(Call which, Arguments... arguments) const {
  if (const int result = reinterpret_cast<int (*)(Arguments...)>(function(which))(arguments...)) {
    throw std::runtime_error("function " + std::to_string(which) +
                             " of NCCL's transport returned " + std::to_string(result) +
                             "; NCCL_DEBUG=WARN says why");
  }
}

Network::Network(const Library& library, std::string_view name)
    : library_(library), table_(library.transport(name)) {
  int traffic_class = kNoTrafficClass;
  library_.is_since(28) ? call(kInit, &context_, uint64_t{1}, &traffic_class, nullptr, nullptr)
                        : call(kInit, nullptr, nullptr);
}

void* Network::function(Call which) const {
  return table_[which > kRegisterDmaBuf && !library_.is_since(13) ? which - 1 : which];
}

int Network::device_count() const {
  int count = 0;
  call(kDevices, &count);
  return count;
}

DeviceProperties Network::properties(int device) const {
  DeviceProperties properties{};
  call(kGetProperties, device, &properties);
  return properties;
}

Connection Network::accept(int device, const std::string& file, size_t buffer_bytes) const {
  Address address{};
  void* listener = nullptr;
  library_.is_since(28) ? call(kListen, context_, device, address.data(), &listener)
                        : call(kListen, device, address.data(), &listener);
  std::ofstream(file + ".new").write(address.data(), address.size());
  std::filesystem::rename(file + ".new", file);

  void* handle = nullptr;
  for (void* offload = nullptr; handle == nullptr; std::this_thread::yield()) {
    call(kAccept, listener, &handle, &offload);
  }
  call(kCloseListener, listener);
  return with_buffer(handle, buffer_bytes);
}

Connection Network::connect(int device, const std::string& file, size_t buffer_bytes) const {
  Address address{};
  while (!std::ifstream(file).read(address.data(), address.size()))
    std::this_thread::sleep_for(1ms);

  int traffic_class = kNoTrafficClass;
  void* handle = nullptr;
  for (void* offload = nullptr; handle == nullptr; std::this_thread::yield()) {
    if (library_.is_since(28)) {
      call(kConnect, context_, device, address.data(), &handle, &offload);
    } else if (library_.is_since(26)) {
      call(kConnect, device, &traffic_class, address.data(), &handle, &offload);
    } else {
      call(kConnect, device, address.data(), &handle, &offload);
    }
  }
  return with_buffer(handle, buffer_bytes);
}

Connection Network::with_buffer(void* handle, size_t bytes) const {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  Connection connection{.handle = handle, .buffer = {static_cast<uint8_t*>(memory), bytes}};
  std::ranges::fill(connection.buffer, 0);
  call(kRegister, handle, memory, bytes, kHostMemory, &connection.region);
  return connection;
}

void Network::close(Call which, const Connection& connection) const {
  call(kDeregister, connection.handle, connection.region);
  call(which, connection.handle);
  munmap(connection.buffer.data(), connection.buffer.size());
}

void Network::close_sender(const Connection& connection) const { close(kCloseSender, connection); }

void Network::close_receiver(const Connection& connection) const {
  close(kCloseReceiver, connection);
}

void* Network::send(const Connection& connection, MutableBytes message, int tag) const {
  const auto& [handle, region, buffer] = connection;
  void* request = nullptr;
  if (library_.is_since(26)) {
    call(kSend, handle, message.data(), message.size(), tag, region, nullptr, &request);
  } else if (library_.is_since(12)) {
    call(kSend, handle, message.data(), message.size(), tag, region, &request);
  } else {
    call(kSend, handle, message.data(), message.size(), region, &request);
  }
  return request;
}

void* Network::receive(const Connection& connection, std::span<const MutableBytes> rooms) const {
  const int count = static_cast<int>(rooms.size());
  std::array<void*, kMaxGroup> data{}, regions{}, profiles{};
  std::array<size_t, kMaxGroup> sizes{};
  std::array<int, kMaxGroup> narrow_sizes{}, tags{};
  for (int tag = 0; tag < count; ++tag) {
    data[tag] = rooms[tag].data();
    regions[tag] = connection.region;
    sizes[tag] = rooms[tag].size();
    narrow_sizes[tag] = static_cast<int>(rooms[tag].size());
    tags[tag] = tag;
  }
  void* const handle = connection.handle;
  void* request = nullptr;
  if (library_.is_since(26)) {
    call(kReceive, handle, count, &data, &sizes, &tags, &regions, &profiles, &request);
  } else if (library_.is_since(24)) {
    call(kReceive, handle, count, &data, &sizes, &tags, &regions, &request);
  } else if (library_.is_since(12)) {
    call(kReceive, handle, count, &data, &narrow_sizes, &tags, &regions, &request);
  } else {
    call(kReceive, handle, data[0], sizes[0], connection.region, &request);
  }
  return request;
}

std::optional<Sizes> Network::test(void* request) const {
  int done = 0;
  Sizes sizes{};
  call(kTest, request, &done, sizes.data());
  return done != 0 ? std::optional(sizes) : std::nullopt;
}

}  // namespace braid::nccl
