description: Every host sends through a core that is 4:1 oversubscribed and does not mark.
fabric:
  leaves: 4
  spines: 4
  hosts_per_leaf: 16
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
  ecn: false
workload:
  pattern: permutation
  ranks: 64
  placement: apart
  message: 1MiB
  outstanding: 16
warmup: 400us
duration: 2ms
targets:
  - {metric: retransmit_fraction, at_most: 0.02}
  - {metric: utilization, at_least: 0.90}
