#include "test/wire/witness.h"

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

bool is_a_reason(const std::string& name) {
  if (name == "rx_frames" || name.ends_with("_bytes")) return false;
  return name.starts_with("rx_") || name.starts_with("tx_nak") || name.ends_with("_suppressed") ||
         name == "tx_hrnr" || name == "queue_failures" || name == "memory_faults" ||
         name == "neighbours_moved";
}

}  // namespace

Witness::Witness(Lab& lab) : lab_(lab), daemon_(lab.pid(0)), others_(lab) {
  connect(others_.a, others_.b);
}

Counts Witness::counted() {
  Counts risen;
  const nlohmann::json counters = lab_.device(0).at("counters");
  for (const auto& [name, value] : counters.items()) {
    const uint64_t rise =
        value.get<uint64_t>() - std::exchange(totals_[name], value.get<uint64_t>());
    if (rise > 0 && is_a_reason(name)) risen[name] = rise;
  }
  return risen;
}

testing::AssertionResult Witness::others_go_on() {
  constexpr uint32_t kBytes = 3000;
  const MutableBytes memory = others_.memory_a.bytes;
  fill_random(memory.first(kBytes), ++rounds_);
  const ibv_sge far = others_.memory_b.piece(0, kBytes);
  others_.a.post(IBV_WR_RDMA_WRITE, others_.memory_a.piece(0, kBytes), far);
  others_.a.post(IBV_WR_RDMA_READ, others_.memory_a.piece(kBytes, kBytes), far);
  for (int left = 2; left > 0; --left) {
    if (const ibv_wc_status status = others_.a.next_send().status; status != IBV_WC_SUCCESS) {
      return testing::AssertionFailure() << "another QP failed: " << ibv_wc_status_str(status);
    }
  }
  return same_bytes(memory.subspan(kBytes, kBytes), memory.first(kBytes));
}

uint64_t Witness::resident_bytes() const {
  const std::string status = read_file(format("/proc/{}/status", daemon_));
  const std::string field = "RssAnon:";
  return 1024 * std::stoull(status.substr(status.find(field) + field.size()));
}

}  // namespace braid::test
