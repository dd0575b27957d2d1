description: 8 QPs on each of 1,000 hosts send 64 KiB at once to a receiver with a link of 1 Gb/s.
fabric:
  leaves: 32
  spines: 32
  hosts_per_leaf: 32
workload:
  pattern: incast
  ranks: 1001
  connections: 8
  message: 64KiB
  bytes: 64KiB
duration: 10s
faults:
  - {rank: 0, rate: 1G}
targets:
  - {metric: failed_operations, at_most: 0}
  - {metric: efficiency, at_least: 0.85}
