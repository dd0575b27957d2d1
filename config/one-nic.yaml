# The smallest configuration for a NIC that is bound to vfio-pci.
devices:
  - name: braid0
    ports:
      - {driver: dpdk, device: "0000:3b:00.0", address: 10.1.0.5/24, gateway: 10.1.0.1}
