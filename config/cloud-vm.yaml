# A virtual machine with one interface, which it must keep. Kernel sockets need no hugepages, IOMMU
# or second address. Allow UDP to ports 2766 and 4791 between the machines in the cloud's firewall.
idle: adaptive                    # Sleep when there is no work: the cores are shared.

profiles:
  # Hypervisors pause guests, and queues are deeper than in a cluster.
  - {name: default, min_rto: 10ms, omega: 500us}

devices:
  - name: braid0
    ports:
      - driver: udp
        address: 172.31.5.10      # The machine's own private address.
        rate: 25G                 # What the instance is allowed, which its NIC does not report.
        source_ports: 32          # Clouds hash flows over paths, and often cap each one's rate.
