# conf/packages/build fills in the names between at signs, and lays out the files beforehand.

# The files go in as they are, and the payload is one that every release of rpm can read.
%global __os_install_post %{nil}
%global _binary_payload w6.gzdio

Name: clues
Version: @VERSION@
Release: @RELEASE@
Summary: @SUMMARY@
License: MIT
Group: System Environment/Daemons
Packager: @MAINTAINER@
BuildArch: noarch
AutoReqProv: no
Requires: @PYTHON_REQUIREMENT@
Requires(preun): @PYTHON_REQUIREMENT@
Requires: coreutils, findutils, grep
Suggests: ipmitool, openssh-clients

%description
@DESCRIPTION@

%install
cp -a "%{_staged}/." "%{buildroot}"

%files
@FILES@

# In %%post, %%preun and %%postun, $1 is the number of versions that will be installed afterwards.

%post
@LIFECYCLE@
[ "$1" -gt 1 ] || print_first_steps

# Only now are the files of the old version gone.
%posttrans
@LIFECYCLE@
renew_bytecode
restart_running_units systemctl

# A new release of Python needs its own bytecode.
%triggerin -- @PYTHON_PACKAGE@
@LIFECYCLE@
renew_bytecode

%preun
@LIFECYCLE@
if [ "$1" -eq 0 ]; then
    stop_units_or_refuse
    delete_bytecode
fi

%postun
@LIFECYCLE@
[ "$1" -gt 0 ] || finish_removal

%changelog
* @DAY@ @MAINTAINER@ - @VERSION@-@RELEASE@
- Built from a checkout. CHANGELOG.md has the changes and the upgrade steps.
