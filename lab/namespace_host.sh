#!/bin/sh
# The first process of one host of the disks lab, inside its new namespaces. It hides each folder of
# this machine that libvirt or sshd would write to, and then stays until the lab ends it.
set -eu
name=$1 work=$2

hostname "$name"
# hostcap takes two hosts with one boot ID for one machine.
cat /proc/sys/kernel/random/uuid >"$work/$name.boot"
mount --bind "$work/$name.boot" /proc/sys/kernel/random/boot_id
# A new sysfs shows this host's links, and has no cgroups to change.
mount -t sysfs sysfs /sys

# Without /dev/kvm, nothing here can use this machine's KVM.
devices=$work/$name.dev
mkdir "$devices"
mount -t tmpfs -o mode=755 tmpfs "$devices"
(cd /dev && cp -a --parents null zero random urandom fuse net/tun fd stdin stdout stderr "$devices")
mkdir "$devices/pts" "$devices/shm"
mount -t devpts -o newinstance devpts "$devices/pts"
ln -s pts/ptmx "$devices/ptmx"
mount --move "$devices" /dev

for folder in /etc/libvirt /etc/ssh /root /run /srv /var/cache /var/lib /var/log; do
    mount -t tmpfs -o mode=755 tmpfs "$folder"
done
mount --bind "$work/hosts" /etc/hosts
cp "$work/ssh_config" "$work/sshd_config" /etc/ssh
mkdir /run/sshd /var/log/libvirt /srv/declared /srv/mounted
mount --bind "$work/declared" /srv/declared
# libvirt takes a FUSE mount of this type for a shared file system.
bindfs -o subtype=glusterfs,fsname=192.0.2.9:/vms,attr_timeout=0,entry_timeout=0 "$work/mounted" /srv/mounted

ip link set lo up
/usr/sbin/sshd
touch "$work/$name.up"
# A shell that waits also reaps the daemons' children.
sleep infinity &
wait
