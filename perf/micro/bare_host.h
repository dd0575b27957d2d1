#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "drivers/common/settings.h"
#include "transport/datapath.h"

namespace braid::micro {

/// An engine with one QP and no program: the benchmark posts to it directly.
class BareHost final : private TagListener, private ImmediateMover {
 public:
  /// With `copies` off, no payload is touched.
  BareHost(const EngineSettings& settings, std::unique_ptr<Framing> framing, const IpAddress& peer,
           MutableBytes buffer, bool copies)
      : datapath(settings, std::move(framing)), buffer_(buffer), copies_(copies) {
    engine.mrs().add(kKey, {.mover = this,
                            .address = reinterpret_cast<uint64_t>(buffer.data()),
                            .length = buffer.size(),
                            .access = kLocalWrite | kRemoteWrite});
    QueuePair& qp = *engine.create_qp(kQpNumber, 0, engine.own_batches());
    tag_ = qp.add_tag(0, *this);
    tag_->start_sending_at(0);
    tag_->start_receiving_at(0);
    qp.set_access(kRemoteWrite);
    qp.connect({.qp_number = kQpNumber, .paths = {{0, peer}}, .profile = &kProfile});
  }

  void write(uint32_t bytes) { post(Operation::kWrite, bytes); }
  void send(uint32_t bytes) { post(Operation::kSend, bytes); }
  void post_receive() {
    const Sge whole{0, static_cast<uint32_t>(buffer_.size()), kKey};
    tag_->post(ReceiveRequest{.sges = {&whole, 1}});
  }

  Datapath datapath;
  Engine& engine = datapath.engine();
  uint64_t sent = 0;
  uint64_t received = 0;

 private:
  static constexpr uint32_t kKey = 1;
  static constexpr uint32_t kQpNumber = 2;

  static inline const Profile kProfile =
      *builtin_profile("default", device::timing_of(device::Idle::kSpin));

  void post(Operation operation, uint32_t bytes) {
    const Sge source{0, bytes, kKey};
    tag_->post(SendRequest{.operation = operation, .rkey = kKey, .sges = {&source, 1}});
  }

  size_t perform(std::span<const Copy> copies) override {
    for (const Copy& copy : copies_ ? copies : copies.first(0)) {
      auto* in_program = reinterpret_cast<uint8_t*>(copy.address);
      copy.kind == Copy::Kind::kLoad ? std::memcpy(copy.buffer, in_program, copy.length)
                                     : std::memcpy(in_program, copy.buffer, copy.length);
    }
    return copies.size();
  }

  void on_send_completion(const Completion& /*completion*/) override { ++sent; }
  void on_receive_completion(const Completion& /*completion*/) override { ++received; }
  void on_failure(const Failure& failure) override {
    throw std::runtime_error(describe(failure.status));
  }
  void on_receive_wanted(bool /*wanted*/) override {}

  const MutableBytes buffer_;
  const bool copies_;
  Tag* tag_;
};

}  // namespace braid::micro
