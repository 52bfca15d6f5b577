# A Kubernetes control plane for tests/real/test_kubernetes*.py. It stays off the PATH, where
# `clues init` would take its kubectl for a sign of a cluster.
if [ ! -x /opt/kubernetes/bin/kube-apiserver ]; then
    micromamba create -q -y -p /opt/kubernetes -c conda-forge \
        kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
fi
if ! dpkg -s openssl iproute2 >/dev/null 2>&1; then
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends openssl iproute2
fi
