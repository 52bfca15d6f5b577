# Python 2.7, whose xmlrpclib is what the submit wrappers of CLUES 0.89 use.
if [ ! -x /opt/python2/bin/python2.7 ] && ! python2.7 -c '' 2>/dev/null; then
    micromamba create -q -y -p /opt/python2 -c conda-forge python=2.7
fi
