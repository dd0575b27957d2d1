description: An incast of 16 senders, and 8 pairs of bystanders that share only its switches.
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
  ranks: 33
  bystanders: 16
  placement: apart
warmup: 2ms
duration: 2ms
contenders:
  - {name: braid}
  - name: roce-pfc
    transport: roce
    parameters: {qps: 4, pfc: true, dcqcn: false}
  - name: roce-dcqcn
    transport: roce
    parameters: {qps: 4, pfc: true, clamp_target: true}
    ecn: {from: 200KiB, to: 800KiB, probability: 20%}
  - name: roce-window
    transport: roce
    parameters: {qps: 4, pfc: true, window: 128KiB}
    ecn: {from: 200KiB, to: 800KiB, probability: 20%}
  - name: roce-lossy
    transport: roce
    parameters: {qps: 4}
    ecn: {from: 200KiB, to: 800KiB, probability: 20%}
