description: One connection with 1% of data and of acknowledgments lost, beside TTPoE.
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
  - {name: braid-fixed, profile: fixed-window}
  - {name: braid-swift, profile: swift}
  - {name: ttpoe, transport: ttpoe, parameters: {timeout: 9us}}
