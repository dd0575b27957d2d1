#include "transport/message/write_coalescer.h"

#include <algorithm>
#include <utility>

#include "transport/copy/mr_table.h"

namespace braid {
namespace {

constexpr uint64_t kPageBytes = 4096;  // The least that any host has.
static_assert(kMaxTailBytes <= kMaxInlineBytes);

/// Whether the second range begins where the first ends, and ends in the page where that begins.
bool continues_in_page(uint64_t first, uint32_t first_bytes, uint64_t second,
                       uint32_t second_bytes) {
  return second == first + first_bytes &&
         first % kPageBytes + first_bytes + second_bytes <= kPageBytes;
}

/// Appends the payload of `next` to that of `open`, unless they would need separate loads.
bool append_payload(OutboundMessage& open, const OutboundMessage& next) {
  if (open.flags.is_inline != next.flags.is_inline) return false;
  if (next.flags.is_inline) {
    std::copy_n(next.inline_data.data(), next.length, &open.inline_data[open.length]);
    return true;
  }
  const Sge* const first = open.sges.only();
  const Sge* const second = next.sges.only();
  if (first == nullptr || second == nullptr || first->key != second->key ||
      !continues_in_page(first->address, first->length, second->address, second->length)) {
    return false;
  }
  const Sge both{first->address, first->length + second->length, first->key};
  open.sges.assign({&both, 1});
  return true;
}

}  // namespace

bool WriteCoalescer::join(OutboundMessage& request, uint32_t mtu) {
  const bool is_candidate = request.operation == Operation::kWrite &&
                            request.length <= kMaxTailBytes && (request.rkey & kAscendingKey) != 0;
  OutboundMessage* const open = std::exchange(open_, is_candidate ? &request : nullptr);
  if (!is_candidate || open == nullptr || request.flags.fenced || request.rkey != open->rkey ||
      open->length + request.length > std::min(kMaxTailBytes, mtu) ||
      !continues_in_page(open->remote_address, open->length, request.remote_address,
                         request.length) ||
      !is_covered(request) || !append_payload(*open, request)) {
    return false;
  }
  open->length += request.length;
  open->joined_bytes += request.length;
  open_ = open;
  return true;
}

// Only the later write need be covered. If the earlier one is not, the error is rightly its own.
bool WriteCoalescer::is_covered(const OutboundMessage& write) {
  if (std::exchange(key_, write.rkey) != write.rkey) {
    covered_begin_ = UINT64_MAX;
    covered_end_ = 0;
  }
  return write.remote_address >= covered_begin_ && write.remote_address < covered_end_ &&
         write.length <= covered_end_ - write.remote_address;
}

}  // namespace braid
