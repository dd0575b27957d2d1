#pragma once

#include <filesystem>
#include <optional>

#include "perf/sweep/options.h"
#include "perf/sweep/pair.h"

namespace braid::sweep {

/// The command that starts an end on the daemon at $BRAID_SOCKET.
Command local_end(const Options& options);

/// Braid between the two nodes of a lab that ends with it, or between this host's daemon and a
/// peer's.
class BraidRig final : public Rig {
 public:
  BraidRig(const Options& options, const StopSignals& signals);

  Sample measure(const Trial& trial) override;

  /// The machine and the device of each end.
  Json describe() const;

 private:
  class PrivateLab {
   public:
    PrivateLab();
    PrivateLab(const PrivateLab&) = delete;
    PrivateLab& operator=(const PrivateLab&) = delete;
    ~PrivateLab();

    void up(const Options& options) const;
    Environment environment() const { return {{"BRAID_LAB", directory_}}; }

   private:
    std::string directory_ = "/tmp/braid-sweep-XXXXXX";  // $TMPDIR may be too long for a socket.
  };

  std::optional<PrivateLab> lab_;
  std::optional<Agent> initiator_;
  std::optional<Agent> target_;
};

}  // namespace braid::sweep
