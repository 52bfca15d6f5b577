# rpm builds and installs the .rpm. Both packages are installed in throwaway containers only.
if ! command -v rpmbuild >/dev/null; then
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends rpm
fi
