# An eight-GPU node with a NIC beside each GPU: eight devices in one daemon, each on its own rail.
# Under `braid run`, NCCL finds where they are by itself.
idle: spin                        # Keep these 16 cores from jobs, with Slurm's CpuSpecList for one.
metrics: {port: 9766}             # For Prometheus, on 127.0.0.1.

devices:
  # On NUMA node 0. `numa_node: auto` and `workers: 2` would find such cores by themselves.
  - name: braid0
    cpus: 48-49
    ports: [{driver: dpdk, device: "0000:18:00.0", address: 10.1.0.5/24, gateway: 10.1.0.1}]
  - name: braid1
    cpus: 50-51
    ports: [{driver: dpdk, device: "0000:40:00.0", address: 10.2.0.5/24, gateway: 10.2.0.1}]
  - name: braid2
    cpus: 52-53
    ports: [{driver: dpdk, device: "0000:4f:00.0", address: 10.3.0.5/24, gateway: 10.3.0.1}]
  - name: braid3
    cpus: 54-55
    ports: [{driver: dpdk, device: "0000:5e:00.0", address: 10.4.0.5/24, gateway: 10.4.0.1}]
  # On NUMA node 1.
  - name: braid4
    cpus: 104-105
    ports: [{driver: dpdk, device: "0000:9a:00.0", address: 10.5.0.5/24, gateway: 10.5.0.1}]
  - name: braid5
    cpus: 106-107
    ports: [{driver: dpdk, device: "0000:aa:00.0", address: 10.6.0.5/24, gateway: 10.6.0.1}]
  - name: braid6
    cpus: 108-109
    ports: [{driver: dpdk, device: "0000:c0:00.0", address: 10.7.0.5/24, gateway: 10.7.0.1}]
  - name: braid7
    cpus: 110-111
    ports: [{driver: dpdk, device: "0000:dc:00.0", address: 10.8.0.5/24, gateway: 10.8.0.1}]

# A container that mounts only one of these directories, and not /run/braid, can use only that half
# of the node. They do not confine a job on the host, which can reach the main socket too: for that,
# give the devices a `group`.
job_sockets:
  - {path: /run/braid/half0/braidd.sock, devices: [braid0, braid1, braid2, braid3]}
  - {path: /run/braid/half1/braidd.sock, devices: [braid4, braid5, braid6, braid7]}
