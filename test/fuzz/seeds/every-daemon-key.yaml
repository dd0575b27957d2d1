socket: ./braidd.sock
log_level: debug
idle: adaptive
udp_port: 2766
allow_faults: true
trust_users: false
metrics: {port: 9766, address: 127.0.0.1}
profiles:
  - &far {name: far, base: baseline, destinations: [10.9.0.0/16, "fd00::/8"], algorithm: none}
  - {<<: *far, name: own, destinations: [], algorithm: none}
  - {name: quick, base: latency, nic_queue: 5us, prompt_worker: false, short_classes: [{up_to: 1KiB, dscp: 40}]}
  - {name: flat, fixed_window: 256KiB, shortest_first: false, scheduling: round-robin, acks_per_window: 3}
devices:
  - name: a
    cpus: [2-3, 5]
    workers: 3
    capacity: 50G
    hrnr_backoff: 1ms
    brnr_backoff: 20us
    qp_timeout: 1s
    ports:
      - {driver: dpdk, device: x, address: "fd00::5/64", gateway: "fe80::1", vlan: 7, descriptors: 512}
  - name: b
    numa_node: 0
    ports:
      - {driver: udp, device: lo, address: 127.0.0.2, mtu: 1500, rate: 10Gb/s, source_ports: 4, offload: off}
      - driver: udp
        address: 127.1.0.2
        plane_prefix: 127.1.0.0/16
        faults: {loss: 1%, reorder: 2%, duplicate: 0, corrupt: 0.1%, delay: 1ms, rate: 1G, seed: 3}
  - name: c
    ports:
      - {driver: dpdk, device: y, address: 10.3.0.5/24, encapsulation: ethernet, ether_type: 0x88b5}
dpdk: {hugepages: false, eal_arguments: [--no-pci]}
job_sockets: [{path: ./job.sock, devices: [b]}]
