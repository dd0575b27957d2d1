# The image of kubernetes.yaml. It has never been built. After config/package:
#   docker build -t braid -f config/cluster/Dockerfile build/package
FROM debian:12-slim
COPY braid_*.deb /tmp
RUN apt-get update && apt-get install --yes /tmp/braid_*.deb && rm -rf /tmp/*.deb /var/lib/apt/lists/*
