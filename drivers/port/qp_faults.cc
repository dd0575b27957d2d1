#include "drivers/port/qp_faults.h"

#include <algorithm>

#include "transport/wire/codec.h"

namespace braid {

void LossModel::configure(double fraction, double mean_burst) {
  const double stay = std::max(fraction, 1 - 1 / std::max(mean_burst, 1.0));
  // As many runs begin as end.
  const double enter = fraction < 1 ? fraction * (1 - stay) / (1 - fraction) : 1;
  after_loss_ = static_cast<uint64_t>(stay * 0x1p53);
  after_delivery_ = static_cast<uint64_t>(enter * 0x1p53);
  lost_last_ = false;
}

QpFaults::QpFaults(QpFaultTable& table, uint32_t qp_number) : table_(table), qp_number_(qp_number) {
  table_.by_qp_[qp_number_] = this;
}

QpFaults::~QpFaults() { table_.by_qp_.erase(qp_number_); }

void QpFaults::configure(const braid_qp_faults& faults) {
  loss_.configure(faults.loss, faults.mean_burst);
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
