description: Six receivers on one leaf, from senders on the other leaves.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
  flowlet_gap: 4us
workload:
  pattern: pairs
  ranks: 12
  placement: fan-in
  message: 4MiB
  outstanding: 1
warmup: 1ms
duration: 4ms
contenders:
  - {name: braid-ecmp, balancing: ecmp}
  - {name: braid-flowlet, balancing: flowlet}
  - {name: braid-spray, balancing: packet}
  - {name: dctcp-ecmp, transport: dctcp, balancing: ecmp}
  - {name: dctcp-flowlet, transport: dctcp, balancing: flowlet}
  - {name: dctcp-spray, transport: dctcp, balancing: packet}
