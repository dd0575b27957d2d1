// Moves a late batch's packets out of the port's buffers, and back in if they are to be sent.
//
// A port has a fixed number of buffers, and any number of clients may stall. The heap that their
// packets take instead is bounded by the limit of each client's BatchQueue.
#pragma once

#include <span>
#include <vector>

#include "transport/copy/batch.h"

namespace braid {

/// Copies the batch's packets to its own heap storage, and points its copies and arrivals there.
/// Appends the port's buffers to `freed`, with null `data`.
void spill(Batch& batch, std::vector<Datagram>& freed);

/// Copies packets to transmit from the heap into the first of `buffers`, and returns how many it
/// has taken. The batch's copies have all finished.
size_t refill(Batch& batch, std::span<const Datagram> buffers);

}  // namespace braid
