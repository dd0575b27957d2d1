#include "drivers/port/faults/qp_faults.h"

#include "transport/wire/codec.h"

namespace braid {

QpFaults::QpFaults(QpFaultTable& table, uint32_t qp_number) : table_(table), qp_number_(qp_number) {
  table_.by_qp_[qp_number_] = this;
}

QpFaults::~QpFaults() { table_.by_qp_.erase(qp_number_); }

void QpFaults::configure(const braid_qp_faults& faults) {
  loss_.configure(faults.loss, burst_of(faults));
  delay_ = Nanos(faults.delay_ns);
  random_.seed(faults.seed);
}

QpFaults* QpFaultTable::find(const Datagram& datagram) const {
  if (datagram.envelope.service != Service::kMetaRoce || datagram.size < sizeof(wire::BaseHeader)) {
    return nullptr;
  }
  const auto found = by_qp_.find(wire::decode_connection(datagram.bytes()).destination_qp);
  return found != by_qp_.end() ? found->second : nullptr;
}

}  // namespace braid
