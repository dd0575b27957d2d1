// One of NCCL's own network transports, called as NCCL's proxy thread calls it, with no GPU. It
// hides the differences between releases, from 2.7 on. What fails throws.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "perf/nccl/library.h"
#include "transport/base/bytes.h"

namespace braid::nccl {

inline constexpr size_t kMaxGroup = 8;

/// The sizes of the messages that one receive took.
using Sizes = std::array<int, kMaxGroup>;

/// One direction of a channel, with its staging buffer.
struct Connection {
  void* handle = nullptr;
  void* region = nullptr;
  MutableBytes buffer;
};

struct DeviceProperties {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int memory_kinds;
  std::array<char, 1024> others;

  bool takes_gpu_memory() const { return memory_kinds != 1; }
};

class Network {
 public:
  /// The functions, in the order of the table.
  enum Call : uint8_t {
    kInit,
    kDevices,
    kGetProperties,
    kListen,
    kConnect,
    kAccept,
    kRegister,
    kRegisterDmaBuf,  // Since 2.13.
    kDeregister,
    kSend,
    kReceive,
    kFlush,
    kTest,
    kCloseSender,
    kCloseReceiver,
    kCloseListener,
    kMakeVirtualDevice = 18,  // Since 2.24.
  };

  /// Initialises the transport.
  Network(const Library& library, std::string_view name);

  void* function(Call which) const;
  int device_count() const;
  DeviceProperties properties(int device) const;

  /// The most messages that one receive takes.
  size_t max_group() const { return library_.is_since(12) ? kMaxGroup : 1; }

  /// The size that a receive of `group` messages reports for one of `bytes`. Before 2.20, a group
  /// says only which of its messages were empty.
  size_t reported_size(size_t bytes, size_t group) const {
    return group > 1 && !library_.is_since(20) ? std::min<size_t>(bytes, 1) : bytes;
  }

  // The receiver writes its address to `file`, where the sender waits for it. Each end gets a
  // registered buffer in anonymous shared memory, which is what cudaHostAlloc is believed to give.
  Connection accept(int device, const std::string& file, size_t buffer_bytes) const;
  Connection connect(int device, const std::string& file, size_t buffer_bytes) const;
  void close_sender(const Connection& connection) const;
  void close_receiver(const Connection& connection) const;

  // Each returns a request, or null if it must be tried again. A message's tag is its index in
  // `rooms`.
  void* send(const Connection& connection, MutableBytes message, int tag = 0) const;
  void* receive(const Connection& connection, std::span<const MutableBytes> rooms) const;

  /// Nullopt until the request is done.
  std::optional<Sizes> test(void* request) const;

 private:
  template <class... Arguments>
  void call(Call which, Arguments... arguments) const;
  Connection with_buffer(void* handle, size_t bytes) const;
  void close(Call which, const Connection& connection) const;

  const Library& library_;
  void* const* const table_;
  void* context_ = nullptr;  // Since 2.28.
};

}  // namespace braid::nccl
