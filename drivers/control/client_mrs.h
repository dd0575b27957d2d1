#pragma once

#include <absl/container/node_hash_map.h>

#include "drivers/control/answer.h"
#include "drivers/control/client_workers.h"
#include "drivers/control/handle_table.h"

namespace braid::device {

/// One client's MRs, with their keys and mapped files. Every worker's MrTable has every key, and
/// all have been changed when a call returns.
///
/// A request that removes an MR is answered only when no copy to or from it is in flight. Until
/// then it throws `copies_in_flight()`, but the key has gone, and the client's other traffic goes
/// on.
class ClientMrs {
 public:
  ClientMrs(ClientWorkers& workers, const HandleTable<Pd>& pds, std::shared_ptr<Account> account)
      : workers_(workers), pds_(pds), account_(std::move(account)) {}

  Answer add_mr(const channel::Register& request, const Fd& backing_file);
  Answer add_reduce_key(const channel::AddReduceKey& request);

  Answer remove_mr(uint32_t key);

  /// Takes every key out of the workers' tables. Only the destructor may follow.
  void withdraw_all();

  /// The unmapping of every mapped MR, to be run once this object has been destroyed.
  PageWork final_page_work() const;

  size_t count() const { return mrs_.size(); }
  size_t mapped_count() const { return mapped_mrs_; }

 private:
  struct Registration {
    struct ReduceKey {
      Reduction reduction;
      uint32_t key;
    };

    /// Takes the MR's own `key` and its reduce keys out of an engine's table.
    void leave(MrTable& table, uint32_t key) const;

    Ref<Pd> pd;
    Mr mr;
    Charge charge;
    std::shared_ptr<MappedFile> file;  // Null for staged memory.
    std::vector<ReduceKey> reduce_keys;
  };

  /// An MR whose keys have gone, and which batches in flight may still use.
  struct Removal {
    uint32_t key;
    std::shared_ptr<MappedFile> file;
    std::vector<std::pair<ClientView*, uint64_t>> last_batches;
  };

  /// A `successor` takes over the key, with no moment at which a worker has neither MR.
  void begin_removal(uint32_t key, const Mr* successor = nullptr);
  Answer finish_removal();
  Answer answer_with(uint32_t key) const;
  std::shared_ptr<MappedFile> map_mr(const channel::Register& request, const Fd& backing_file);
  uint32_t add_under_new_key(const Mr& mr);

  ClientWorkers& workers_;
  const HandleTable<Pd>& pds_;
  const std::shared_ptr<Account> account_;
  absl::node_hash_map<uint32_t, Registration> mrs_;  // By key.
  size_t mapped_mrs_ = 0;
  std::optional<Removal> removal_;  // Its request is being repeated.
};

}  // namespace braid::device
