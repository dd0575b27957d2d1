description: The W4 mix of message sizes at 80% load, between all pairs of 64 hosts.
fabric:
  leaves: 8
  spines: 8
  hosts_per_leaf: 8
  rate: 400G
  round_trip: 8us
  mtu: 4096
  buffer: 1MiB
workload:
  pattern: poisson
  sizes: w4
  load: 80%
warmup: 1ms
duration: 3ms
contenders:
  - {name: braid, profile: latency}
  - {name: braid-default, profile: default}
  - name: homa
    transport: homa
    parameters: {cutoffs: [4096, 64KB, 200KB]}
    balancing: packet
    ecn: false
  - name: dctcp
    transport: dctcp
    ecn: {from: 400KiB, to: 400KiB}
targets:
  - {metric: p99_vs_homa, at_most: 1.25}
