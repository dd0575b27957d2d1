# braidd on every node that has the label braid=true, and a pod that uses it. This has never been
# run on a cluster. Each node has its own /etc/braid/braidd.yaml, since its addresses are in it.
#
# Kubernetes turns IP forwarding on. For each af_packet port whose address is not the kernel's, run
# `ip route add blackhole ADDRESS` on the node at boot, or the kernel sends a copy of all that the
# port receives out of its default route. `braid doctor` checks it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: braidd
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: braidd}
  updateStrategy:
    type: OnDelete                # A restart ends the node's jobs, so it is never automatic.
  template:
    metadata:
      labels: {app: braidd}
    spec:
      nodeSelector: {braid: "true"}
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: true               # So that the log and `braid status` can name programs.
      terminationGracePeriodSeconds: 3600
      initContainers:
        - name: install-shim
          image: braid
          # Unlike cp, install leaves the files that running programs have mapped as they are.
          command: [sh, -c, "install -D -t /run/braid/lib /usr/lib/braid/*.so*"]
          volumeMounts:
            - {name: run, mountPath: /run/braid}
      containers:
        - name: braidd
          image: braid
          command: [braidd, --config, /etc/braid/braidd.yaml]
          securityContext:
            # Enough for udp and af_packet ports. For a PCI device, have a device plugin hand over
            # /dev/vfio or /dev/infiniband, or else set privileged: true.
            capabilities: {drop: [ALL], add: [NET_RAW, NET_ADMIN, IPC_LOCK]}
            readOnlyRootFilesystem: true
          resources:
            # Whole cores, which the static CPU manager keeps from other pods. Use numa_node in
            # the configuration, and not cpus, since the kubelet chooses them.
            limits: {cpu: "4", memory: 2Gi, hugepages-2Mi: 1Gi}
          readinessProbe:
            exec: {command: [braid, status, --json]}
            timeoutSeconds: 10
          startupProbe:
            exec: {command: [braid, status, --json]}
            failureThreshold: 30
          livenessProbe:          # It answers only when every worker does.
            exec: {command: [braid, status, --json]}
            timeoutSeconds: 30
          lifecycle:
            preStop:
              exec: {command: [braid, retire, --wait]}
          volumeMounts:
            - {name: run, mountPath: /run/braid}
            - {name: config, mountPath: /etc/braid, readOnly: true}
            - {name: dpdk, mountPath: /var/run/dpdk}
      volumes:
        - {name: run, hostPath: {path: /run/braid, type: DirectoryOrCreate}}
        - {name: config, hostPath: {path: /etc/braid, type: Directory}}
        - {name: dpdk, emptyDir: {}}
---
apiVersion: v1
kind: Pod
metadata:
  name: braid-example
spec:
  nodeSelector: {braid: "true"}
  restartPolicy: Never
  containers:
    - name: job
      image: braid                # Any image with an RDMA program will do.
      command: [ibv_devinfo]
      securityContext:
        runAsUser: 1000           # Not root, who would be the daemon's administrator.
        capabilities: {drop: [ALL]}
      env:                        # For NCCL or MPI, add the rest of what `braid env` prints.
        - {name: LD_LIBRARY_PATH, value: /run/braid/lib}
        - {name: LD_PRELOAD, value: /run/braid/lib/libbraid-preload.so}
      volumeMounts:
        - {name: braid, mountPath: /run/braid, readOnly: true}
  volumes:
    - {name: braid, hostPath: {path: /run/braid, type: Directory}}
