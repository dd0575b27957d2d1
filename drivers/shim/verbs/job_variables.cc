#include "drivers/shim/verbs/job_variables.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cstdlib>
#include <string_view>

#include "drivers/shim/common/daemon.h"

namespace braid::shim {
namespace {

using std::string_view;

string_view variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

long number_in(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? std::strtol(value, nullptr, 0) : 0;
}

/// Removes the text up to the first separator, and the separator, and returns that text.
string_view take_until(char separator, string_view& text) {
  // substr can throw, and the shim has no C++ runtime.
  const string_view taken(text.begin(), std::ranges::find(text, separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

bool take_prefix(char prefix, string_view& text) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(1);
  return found;
}

/// Whether a list such as "mlx5_0:1,mlx5_1" has port 1 of the device.
bool lists(string_view list, string_view device, bool whole_names) {
  while (!list.empty()) {
    string_view entry = take_until(',', list);
    const string_view name = take_until(':', entry);
    const string_view port = take_until(':', entry);
    const bool named = whole_names ? device == name : device.starts_with(name);
    if (!name.empty() && named && (port.empty() || port == "1")) return true;
  }
  return false;
}

// With "^" the list is of devices to leave out, and without "=" its names are prefixes.
bool nccl_admits(string_view filter, string_view device) {
  const bool excludes = take_prefix('^', filter);
  const bool whole_names = take_prefix('=', filter);
  return (filter.empty() || lists(filter, device, whole_names)) != excludes;
}

bool ucx_admits(string_view filter, string_view device) {
  const bool excludes = take_prefix('^', filter);
  return (filter == "all" || lists(filter, device, true)) != excludes;
}

bool is_same_word(string_view first, string_view second) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(first, second, {}, lower, lower);
}

/// Whether a value of NCCL_PROTO, such as "^LL128;allreduce:LL,Simple", turns that protocol on for
/// any collective.
bool turns_on(string_view setting, string_view protocol) {
  while (!setting.empty()) {
    string_view list = take_until(';', setting);
    if (list.find(':') != string_view::npos) take_until(':', list);
    const bool excludes = take_prefix('^', list);
    bool listed = false;
    while (!list.empty()) listed |= is_same_word(take_until(',', list), protocol);
    if (listed != excludes) return true;
  }
  return false;
}

// A collective that NCCL_PROTO has no list for keeps NCCL's own choice, which includes LL.
bool nccl_may_use_ll() {
  if (variable(channel::kNcclLlVariable) == "1") return true;
  const char* setting = secure_getenv("NCCL_PROTO");
  if (setting == nullptr) return false;
  string_view lists = setting;
  const string_view first = take_until(';', lists);
  return first.empty() || first.find(':') != string_view::npos || turns_on(setting, "LL");
}

void explain_filter(const char* name, const char* library, bool (*admits)(string_view, string_view),
                    std::span<ibv_device* const> devices) {
  const string_view filter = variable(name);
  const auto is_admitted = [&](const ibv_device* device) { return admits(filter, device->name); };
  if (filter.empty() || std::ranges::any_of(devices, is_admitted)) return;
  complain("%s matches no Braid device, so %s will find none; unset it, or name one such as %s:1",
           name, library, devices.front()->name);
}

}  // namespace

void explain_job_variables(std::span<ibv_device* const> devices) {
  static std::atomic<bool> explained = false;
  if (devices.empty() || explained.exchange(true)) return;
  explain_filter("NCCL_IB_HCA", "NCCL", nccl_admits, devices);
  explain_filter("UCX_NET_DEVICES", "UCX", ucx_admits, devices);
  if (number_in("NCCL_IB_PKEY") != 0) {
    complain("NCCL_IB_PKEY is not 0, and a Braid device has only that P_Key; unset it");
  }
  if (turns_on(variable("NCCL_PROTO"), "LL128")) {
    complain("NCCL_PROTO turns on LL128, which can give wrong results between Braid's nodes");
  }
}

// NCCL's two ends each make as many QPs as their own variable says. The end with more finds zeros
// where the peer's further numbers would be.
bool explain_missing_peer_qp(const ibv_qp_attr& attributes, int mask) {
  constexpr const char* kVariable = "NCCL_IB_QPS_PER_CONNECTION";
  const long qps = number_in(kVariable);
  if (qps <= 1 || (mask & IBV_QP_DEST_QPN) == 0 || attributes.dest_qp_num != 0) return false;
  complain(
      "the peer has no such QP: %s is %ld here, and must be the same on every host. `braid run` "
      "takes it from the daemon's workers, so set it yourself where those differ",
      kVariable, qps);
  return true;
}

bool needs_whole_words(unsigned access) {
  constexpr unsigned kOfDataBuffer =
      IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  return (access & kOfDataBuffer) == kOfDataBuffer && nccl_may_use_ll();
}

}  // namespace braid::shim
