# Grid Engine, which the tests start themselves: nothing is configured or started here.
# debootstrap is for the HTCondor chroot of `tests/run --full`.
gridengine_packages="gridengine-master gridengine-exec gridengine-client iproute2 debootstrap"
if ! dpkg -s $gridengine_packages >/dev/null 2>&1; then
  echo 'gridengine-common shared/gridengineconfig boolean false' | debconf-set-selections
  gridengine_policy=$(cat /usr/sbin/policy-rc.d 2>/dev/null || true)
  if [ -z "$gridengine_policy" ]; then
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $gridengine_packages
  if [ -z "$gridengine_policy" ]; then rm /usr/sbin/policy-rc.d; fi
fi
