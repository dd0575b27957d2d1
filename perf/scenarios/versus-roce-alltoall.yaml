description: The exchange of alltoall-64, beside RoCEv2 with up to 4 QPs a peer.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: alltoall
  ranks: 64
  placement: random
  message: 1MiB
  outstanding: 16
  bytes: 64MiB
duration: 50ms
contenders:
  - {name: braid}
  - name: roce-1qp
    transport: roce
    parameters: {pfc: true, dcqcn: false}
  - name: roce-4qp
    transport: roce
    parameters: {qps: 4, pfc: true, dcqcn: false, ack_every: 32}
  - name: roce-dcqcn
    transport: roce
    parameters: {qps: 4, pfc: true}
    ecn: {from: 400KiB, to: 1600KiB, probability: 20%}
  - name: roce-hpcc
    transport: roce
    parameters: {base: hpcc, qps: 4, pfc: true}
    ecn: {from: 1600KB, to: 6400KB, probability: 20%}
  - name: roce-lossy
    transport: roce
    parameters: {qps: 4, window: 160KiB, dcqcn: false}
targets:
  - {metric: speedup, at_least: 0.95}
