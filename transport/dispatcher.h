#pragma once

#include <functional>

#include "transport/qp_table.h"

namespace braid {

/// Takes each received MetaRoCE packet to its QP, and answers the packets that are for no QP.
class Dispatcher {
 public:
  Dispatcher(const QpTable& qps, EngineContext& context) : qps_(qps), context_(context) {}

  /// Returns whether a batch has taken the packet's buffer.
  bool dispatch(const Datagram& packet, const Origin& origin);

  /// Called for each echo response that is not for a QP.
  std::function<void(const wire::Echo&, const Origin&)> on_echo_response;

 private:
  QueuePair* find_connected(const wire::Connection& connection);
  bool on_data(const Datagram& packet, const Origin& origin);
  void on_echo(const wire::Echo& echo, const Origin& origin);
  void on_unknown_opcode(const wire::Connection& connection, const Origin& origin);

  const QpTable& qps_;
  EngineContext& context_;
};

}  // namespace braid
