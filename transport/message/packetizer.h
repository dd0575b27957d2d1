// How an outbound message is cut into packets, and how payloads meet scatter/gather lists.
#pragma once

#include <cstdint>

#include "transport/flow/tracker.h"
#include "transport/message/context.h"

namespace braid {

/// Fills in the message-level fields and the padding count. Returns the size of the payload.
uint32_t describe_fragment(const Fragment& fragment, const TagOwner& qp, wire::DataPacket& packet);

/// Plans the loads that put the fragment's payload in `payload`. Inline data goes there at once.
///
/// If a load fails, so does the message, except for a packet of a read response that is sent again.
/// The requester may already have the whole response, so the program may have freed the memory.
/// That packet goes without its payload, and the message is only withdrawn.
void gather(const Fragment& fragment, MutableBytes payload, const TagOwner& qp, const MrTable& mrs);

/// Plans the copies between `buffer` and `offset` in a scatter/gather list: stores if `access` is
/// kLocalWrite, and otherwise loads. The copy for an SGE that no MR in `pd` allows will fail.
void plan_copies(Bytes buffer, const SgeList& sges, uint64_t offset, Access access, uint64_t pd,
                 const MrTable& mrs, Batch& batch, CopyOwner* owner = nullptr,
                 uint16_t sequence = 0);

}  // namespace braid
