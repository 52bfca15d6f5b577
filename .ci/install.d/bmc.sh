# BMC simulators for tests/real/test_bmcs.py. sushy-tools has a venv of its own, so that its
# dependencies cannot hide one that clues lacks.
if ! dpkg -s ipmitool openipmi openssl iproute2 >/dev/null 2>&1; then
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ipmitool openipmi openssl iproute2
fi
if [ ! -x /usr/local/bin/sushy-emulator ]; then
    python3 -m venv /opt/sushy-tools
    /opt/sushy-tools/bin/pip install -q sushy-tools==2.2.0
    ln -sf /opt/sushy-tools/bin/sushy-emulator /usr/local/bin/sushy-emulator
fi
