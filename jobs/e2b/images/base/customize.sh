# shellcheck shell=sh
# build.sh runs this as root inside the image, in a copy of this folder.

# Debian's start-up files run programs at every login and logout.
install -m 644 profile /etc/profile
rm /etc/skel/.bash_logout
: >/etc/skel/.bashrc
cp /etc/skel/.profile /etc/skel/.bashrc /root

useradd --uid 1000 --create-home --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 440 /etc/sudoers.d/user

# Python looks for this folder only as it starts. With it there, a running program can import what pip installs.
runuser -u user -- sh -c 'mkdir -p "$(python3 -m site --user-site)"'

# mmdebstrap copied these from the machine that builds.
: >/etc/hostname
: >/etc/resolv.conf
