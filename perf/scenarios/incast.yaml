description: Eight senders join one that already fills the receiver's link.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: incast
  ranks: 10
  placement: random
  message: 1MiB
  outstanding: 16
  join_at: 200us
warmup: 600us
duration: 2ms
targets:
  - {metric: convergence_rtts, at_most: 2}
