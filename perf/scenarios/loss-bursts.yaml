description: One QP across the spine, with 10% of data and of acknowledgments lost in runs of 20.
fabric:
  leaves: 4
  spines: 4
  hosts_per_leaf: 4
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: pairs
  ranks: 2
  placement: apart
  message: 1MiB
  outstanding: 16
warmup: 400us
duration: 10ms
faults:
  - {loss: 10%, burst: 20}
compare: lossless
targets:
  - {metric: goodput_vs_lossless, at_least: 0.70}
  - {metric: failed_operations, at_most: 0}
  - {metric: lossless_utilization, at_least: 0.97}
