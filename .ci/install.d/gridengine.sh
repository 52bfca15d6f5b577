# Grid Engine, which the tests configure and start themselves.
echo 'gridengine-common shared/gridengineconfig boolean false' | debconf-set-selections
DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
    gridengine-master gridengine-exec gridengine-client iproute2
