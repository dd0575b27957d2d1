description: 16 senders share one receiver, beside TTPoE.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: incast
  ranks: 17
  placement: random
warmup: 2ms
duration: 10ms
contenders:
  - {name: braid}
  - {name: braid-fixed, profile: fixed-window}
  - {name: braid-swift, profile: swift}
  - {name: ttpoe, transport: ttpoe, parameters: {timeout: 200us}}
  - {name: ttpoe-2ms, transport: ttpoe, parameters: {timeout: 2ms}}
  - {name: ttpoe-64k, transport: ttpoe, parameters: {window: 64KiB}}
