description: The 4:1 core of core-droptail, whose switches do not mark, under each kind of control.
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
contenders:
  - {name: braid-swift, profile: swift}
  - {name: braid}
  - {name: braid-fixed, profile: fixed-window}
  - {name: roce-pfc, transport: roce, parameters: {qps: 4, pfc: true, window: 64KiB}}
  - {name: tcp, transport: dctcp}
