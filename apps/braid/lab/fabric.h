#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "apps/braid/lab/lab.h"
#include "apps/braid/lab/namespaces.h"
#include "drivers/os/format.h"

namespace braid::cli {

/// The routed wire: on each plane, a leaf router for each node, and spines that join all the
/// leaves. This says what is where, and writes the shell scripts that set the routers up.
class LabFabric {
 public:
  static constexpr uint32_t kMaxNodes = 16;
  static constexpr uint32_t kMaxSpines = 8;

  /// The nftables table of each router. Its chain `faults` sees every forwarded packet first.
  static constexpr const char* kTable = "inet fabric";

  /// A leaf's interface towards its node.
  static constexpr const char* kNodeLink = "node";

  explicit LabFabric(LabOptions options, bool marks = true)
      : options_(std::move(options)), marks_(marks) {}

  static std::string node(uint32_t node) { return format("node{}", node); }
  static std::string leaf(uint32_t plane, uint32_t node) {
    return format("plane{}-leaf{}", plane, node);
  }
  static std::string spine(uint32_t plane, uint32_t spine) {
    return format("plane{}-spine{}", plane, spine);
  }
  static std::string node_interface(uint32_t plane) { return format("plane{}", plane); }

  std::string node_address(uint32_t plane, uint32_t node) const { return address(plane, node, 2); }
  std::string gateway(uint32_t plane, uint32_t node) const { return address(plane, node, 1); }
  std::string plane_prefix(uint32_t plane) const;

  std::vector<std::string> places() const;

  /// Has `run` run each namespace's script there. Leaves come first, since they make the links.
  using Runner = std::function<void(const std::string& place, const std::string& script)>;
  void set_up(const LabNamespaces& namespaces, const Runner& run) const;

 private:
  /// An end of a link. Each link has a subnet, in which the end nearer the spines is host 1.
  struct End {
    std::string interface;
    std::string address;
  };

  std::string address(uint32_t plane, uint32_t subnet, uint32_t host) const;
  std::string subnet_of(uint32_t plane, uint32_t node) const;
  std::string leaf_script(uint32_t plane, uint32_t node, const LabNamespaces& namespaces) const;
  std::string spine_script(uint32_t plane, uint32_t spine) const;
  std::string node_script() const;
  std::string router_script(const std::string& links, const std::vector<End>& ends,
                            const std::string& routes) const;
  std::string shaper(const std::string& interface) const;
  std::string queue_rules(const std::vector<End>& ends) const;
  int subnet_bits() const { return options_.ipv6 ? 64 : 24; }

  LabOptions options_;
  bool marks_;  // Otherwise the queues only drop.
};

}  // namespace braid::cli
