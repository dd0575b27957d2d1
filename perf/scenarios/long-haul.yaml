description: One QP over a 1 ms round trip that loses 0.1% at random.
fabric:
  leaves: 4
  spines: 4
  hosts_per_leaf: 4
  rate: 400G
  round_trip: 1ms
  mtu: 4096
  buffer: 64MiB
  ecn: {from: 10MiB, to: 40MiB}
workload:
  pattern: pairs
  ranks: 2
  placement: apart
  message: 1MiB
  outstanding: 256
warmup: 20ms
duration: 200ms
faults:
  - {loss: 0.1%}
targets:
  - {metric: utilization, at_least: 0.90}
