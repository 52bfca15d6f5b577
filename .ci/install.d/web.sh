# Chromium shows the pages, and promtool checks the metrics and the alerts.
if ! command -v chromium >/dev/null || ! command -v promtool >/dev/null; then
    # Debian 12 ships promtool with the server, and later releases by itself.
    promtool_package=prometheus
    if apt-cache show promtool 2>/dev/null | grep -q '^Package:'; then promtool_package=promtool; fi
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        chromium fonts-dejavu-core "$promtool_package"
fi
