// How an outbound message is cut into packets, and how payloads meet scatter/gather lists.
#pragma once

#include <cstdint>

#include "transport/flow/tracker.h"
#include "transport/message/context.h"
#include "transport/wire/datagram.h"

namespace braid {

/// Fills in the message-level fields and the padding count. Returns the size of the payload.
uint32_t describe_fragment(const Fragment& fragment, const TagOwner& qp, wire::DataPacket& packet);

/// Arranges for the fragment's payload to be in `payload` after the next flush of the copies.
/// The message is marked as faulted if its memory is no longer registered, or the copy fails.
///
/// A read response that is `resent` is marked as withdrawn instead. Its requester may have had it
/// all and said so, after which the program is right to free the memory.
void gather(const Fragment& fragment, bool resent, MutableBytes payload, const TagOwner& qp,
            MessageContext& context);

/// Instead of that, lends the payload to `out` if it is long and in one piece of mapped memory. The
/// next flush of the copies marks the message as faulted if the memory went while it was read.
///
/// A program may change memory that is being read. That only spoils the mCRC, and the packet is
/// then resent, from a copy.
bool lend(const Fragment& fragment, MutableBytes payload, Datagram& out, const TagOwner& qp,
          MessageContext& context);

/// Lets a completion carry a whole message of this payload, if it is short and for one piece of
/// memory that is not mapped, and that no peer can reach before the program has stored it there.
bool carry(Bytes payload, const SgeList& sges, uint64_t pd, const MessageContext& context,
           Carried& carried);

/// Names the copies between `whole.buffer` and `offset` in a local buffer, for which `whole` gives
/// all but the program's side. False when that is not registered in `domain` with `access`.
bool name_copies(const Copy& whole, const SgeList& sges, uint64_t offset, Access access,
                 uint64_t pd, MessageContext& context);

/// Names the copies that put `payload` at `offset` in a local buffer. False when it is not
/// registered for writing.
bool scatter(Bytes payload, const SgeList& sges, uint64_t offset, bool& faulted, const void* owner,
             uint64_t pd, MessageContext& context);

}  // namespace braid
