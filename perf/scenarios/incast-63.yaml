description: 63 senders share one receiver, two or three packets a round trip each.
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
  ranks: 64
  placement: random
  message: 1MiB
  outstanding: 16
warmup: 400us
duration: 4ms
targets:
  - {metric: jain_fairness, at_least: 0.99}
  - {metric: utilization, at_least: 0.95}
