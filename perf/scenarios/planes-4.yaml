description: 4,000 connections between four pairs of hosts with 4 planes.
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
  outstanding: 2
  connections: 1000
warmup: 1ms
duration: 3ms
compare: one-plane
targets:
  - {metric: scaling_efficiency, at_least: 0.97}
  - {metric: one_plane_utilization, at_least: 0.97}
