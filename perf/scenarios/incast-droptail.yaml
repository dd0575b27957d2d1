description: 16 senders share one receiver, and the switches do not mark.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
  ecn: false
workload:
  pattern: incast
  ranks: 17
  placement: random
  message: 1MiB
  outstanding: 16
warmup: 400us
duration: 2ms
targets:
  - {metric: retransmit_fraction, at_most: 0.02}
  - {metric: utilization, at_least: 0.90}
