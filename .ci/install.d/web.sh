# Chromium shows the pages, poppler reads them once printed, and promtool checks the metrics and
# the alerts.
if ! type chromium pdftotext promtool >/dev/null 2>&1; then
    # Debian 12 ships promtool with the server, and later releases by itself.
    promtool_package=prometheus
    if apt-cache show promtool 2>/dev/null | grep -q '^Package:'; then promtool_package=promtool; fi
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        chromium fonts-dejavu-core poppler-utils "$promtool_package"
fi
