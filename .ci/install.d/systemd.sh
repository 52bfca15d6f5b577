# systemd-analyze checks the units, and groff the man page.
if ! command -v systemd-analyze >/dev/null || ! command -v groff >/dev/null; then
    DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends systemd groff-base
fi
