description: One of four planes drops everything for 2 ms, while its links stay up.
fabric:
  planes: 4
  leaves: 4
  spines: 4
  hosts_per_leaf: 4
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: pairs
  ranks: 8
  placement: apart
  message: 1MiB
  outstanding: 16
warmup: 400us
duration: 5ms
qp_timeout: 200us  # So that a QP that waited for the plane to return would fail.
faults:
  - {at: 1ms, until: 3ms, plane: 1, loss: 100%}
targets:
  - {metric: recovery_us, at_most: 500}
  - {metric: failed_operations, at_most: 0}
  - {metric: return_us, at_most: 1000}
