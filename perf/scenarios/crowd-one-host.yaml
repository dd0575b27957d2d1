description: 8,000 QPs of one host each send 64 KiB at once, through a link of 1 Gb/s.
fabric:
  leaves: 2
  spines: 4
  hosts_per_leaf: 4
workload:
  pattern: pairs
  ranks: 2
  placement: apart
  connections: 8000
  message: 64KiB
  bytes: 64KiB
duration: 10s
faults:
  - {rank: 1, rate: 1G}
targets:
  - {metric: failed_operations, at_most: 0}
  - {metric: efficiency, at_least: 0.85}
