#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "test/model/schedule.h"

namespace braid::test {

/// Plays the programs at both ends of one Workload, and holds the engines to its model at every
/// completion and every store.
class EngineStream final : private SharedReceiveQueue::Listener {
 public:
  struct End {
    FakeHost& host;
    Endpoint& endpoint;
  };

  /// The first difference from the model goes to `complaint`, unless that already has one. The QPs
  /// must be reset before this is destroyed.
  EngineStream(const StreamPlan& plan, End from, End to, std::string& complaint);
  EngineStream(const EngineStream&) = delete;
  EngineStream& operator=(const EngineStream&) = delete;

  void post_sends();

  /// A few, if receives are late. Returns whether any are left to post.
  bool post_receives();

  /// Called as a mover comes to make any copy of any host. Returns whether the copy is to fail.
  bool on_copy(const Copy& copy);

  /// What a program that polls the responder's memory could see. Takes any store of any host.
  void on_store(const Copy& copy);

  bool finished() const;
  void check_memory();

  /// If either end has failed, puts both in the error state.
  void end_if_failed();

 private:
  void post_step(const Step& step);
  void post_bad_ending();
  void on_send(const Completion& completion);
  bool is_excused(const Completion& completion, bool& queue_failed);
  bool has_failed() const;
  void give_back(const std::vector<Extent>& extents, const Buffer& buffer);
  void on_bad_ending(const Completion& completion);
  void require_placed_before(size_t end, const char* when);
  void require(const testing::AssertionResult& result, const char* when);

  void on_limit_reached() override {}
  void on_receive_wanted(bool /*wanted*/) override {}

  const StreamPlan& plan_;
  std::string& complaint_;
  Workload workload_;
  Endpoint& requester_;
  Endpoint& responder_;
  Buffer& local_;
  Buffer& remote_;
  const Buffer& scrap_;  // For the writes after an error, which may or may not be placed.
  uint32_t sum_key_;     // For `remote_`.
  std::optional<SharedReceiveQueue> shared_;
  std::map<uint64_t, size_t> write_ending_at_;  // By address, for plain writes that do not contend.
  std::map<uint64_t, uint64_t> given_back_;     // The buffers of completed work: start by end.
  uint32_t copies_ = 0;
  size_t sent_ = 0;
  size_t retired_ = 0;
  size_t received_ = 0;
  size_t placed_ = 0;  // Steps that are known to be in the responder's memory.
  bool send_failed_ = false;
  bool receive_failed_ = false;
};

}  // namespace braid::test
