// What a program can do without RDMA: copy the blocks to pinned memory, send them over TCP, and
// copy them to the other GPU. Each end has two buffers, so that its copies overlap its socket
// calls.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>
#include <future>
#include <span>

#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "perf/gpu_memory/blocks.h"
#include "perf/gpu_memory/gpu.h"

namespace braid::gpu_check {

/// One connection on loopback, with a thread at each end. Its pinned memory and its streams last as
/// long as the process.
class TcpStaging {
 public:
  TcpStaging(const GpuBuffer& source, const GpuBuffer& target)
      : sender_(source), receiver_(target) {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const Fd listener(checked(socket(AF_INET, SOCK_STREAM, 0), "socket"));
    checked(bind(listener.get(), generic, size), "bind");
    checked(listen(listener.get(), 1), "listen");
    checked(getsockname(listener.get(), generic, &size), "getsockname");
    sender_.connection = Fd(checked(socket(AF_INET, SOCK_STREAM, 0), "socket"));
    checked(connect(sender_.connection.get(), generic, size), "connect");
    receiver_.connection = Fd(checked(accept(listener.get(), nullptr, nullptr), "accept"));
  }

  void transfer(std::span<const Block> blocks) {
    // An end that fails shuts its socket, so that the other does not wait for it.
    const auto start = [&](void (End::*part)(std::span<const Block>) const, const End& end) {
      return std::async(std::launch::async, [part, &end, blocks] {
        try {
          (end.*part)(blocks);
        } catch (...) {
          shutdown(end.connection.get(), SHUT_RDWR);
          throw;
        }
      });
    };
    std::future<void> sent = start(&End::send_all, sender_);
    start(&End::receive_all, receiver_).get();
    sent.get();
  }

 private:
  static constexpr size_t kBatchBlocks = 8;
  static constexpr size_t kBufferBytes = kBatchBlocks * Block::kMostBytes;

  static std::span<const Block> batch_of(std::span<const Block> blocks, size_t batch) {
    blocks = blocks.subspan(std::min(blocks.size(), batch * kBatchBlocks));
    return blocks.first(std::min(blocks.size(), kBatchBlocks));
  }

  static ssize_t bytes_of(std::span<const Block> blocks) {
    ssize_t bytes = 0;
    for (const Block& block : blocks) bytes += block.bytes;
    return bytes;
  }

  struct End {
    explicit End(const GpuBuffer& own)
        : memory(own), streams{own.gpu.new_stream(), own.gpu.new_stream()} {
      CUDA(cuMemHostAlloc, &buffers, 2 * kBufferBytes, 0);
    }

    uint8_t* buffer_for(size_t batch) const {
      return static_cast<uint8_t*>(buffers) + batch % 2 * kBufferBytes;
    }

    void fetch(std::span<const Block> blocks, size_t batch) const {
      uint8_t* next = buffer_for(batch);
      for (const Block& block : batch_of(blocks, batch)) {
        CUDA(cuMemcpyDtoHAsync_v2, next, memory.address + block.source, block.bytes,
             streams[batch % 2]);
        next += block.bytes;
      }
    }

    void send_all(std::span<const Block> blocks) const {
      memory.gpu.make_current();
      fetch(blocks, 0);
      for (size_t batch = 0; batch * kBatchBlocks < blocks.size(); ++batch) {
        fetch(blocks, batch + 1);
        CUDA(cuStreamSynchronize, streams[batch % 2]);
        const ssize_t bytes = bytes_of(batch_of(blocks, batch));
        if (send(connection.get(), buffer_for(batch), bytes, MSG_NOSIGNAL) != bytes) {
          throw std::runtime_error("the TCP connection took too few bytes");
        }
      }
    }

    void receive_all(std::span<const Block> blocks) const {
      memory.gpu.make_current();
      for (size_t batch = 0; batch * kBatchBlocks < blocks.size(); ++batch) {
        CUDA(cuStreamSynchronize, streams[batch % 2]);
        uint8_t* next = buffer_for(batch);
        const ssize_t bytes = bytes_of(batch_of(blocks, batch));
        if (recv(connection.get(), next, bytes, MSG_WAITALL) != bytes) {
          throw std::runtime_error("the TCP connection gave too few bytes");
        }
        for (const Block& block : batch_of(blocks, batch)) {
          CUDA(cuMemcpyHtoDAsync_v2, memory.address + block.target, next, block.bytes,
               streams[batch % 2]);
          next += block.bytes;
        }
      }
      for (const cuda::Stream stream : streams) CUDA(cuStreamSynchronize, stream);
    }

    const GpuBuffer& memory;
    std::array<cuda::Stream, 2> streams;
    void* buffers = nullptr;
    Fd connection;
  };

  End sender_;
  End receiver_;
};

}  // namespace braid::gpu_check
