description: One QP with 1% of data and of acknowledgments lost, beside RoCEv2.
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
duration: 20ms
faults:
  - {loss: 1%}
contenders:
  - {name: braid}
  - name: roce
    transport: roce
    parameters: {timeout: 9us}
  - name: roce-16us
    transport: roce
    parameters: {timeout: 16us}
  - name: roce-ack-all
    transport: roce
    parameters: {timeout: 9us, ack_every: 1}
targets:
  - {metric: speedup, at_least: 1.7}
