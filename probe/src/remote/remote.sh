# shellcheck shell=sh disable=SC2154
# Prints what hostcap reads of a host and its VMs, as records for transcript.rs. It writes nothing.
# The caller sets mark, root, uri, with_vms, seconds, capabilities, paths and the three sources.
# With roll_call, the script says only which VMs the host has, and what lies under the paths.

record() { printf '\n%s %s %s\n' "$mark" "$1" "$2"; }

has() { command -v "$1" >/dev/null; }

say() {
    record answer "$1"
    printf %s "$2"
}

refuse() {
    record refusal "$1"
    printf %s "$2"
}

# Runs a program, and ends it if it hangs, so that it costs only its own answer.
limited() {
    if has timeout; then
        timeout -k 1 "$seconds" "$@" && return
        status=$?
        if [ $status = 124 ]; then echo "$no_answer" >&2; fi
        return $status
    fi
    "$@"
}

# Records a program's output under the name $1, or its complaint if it fails.
ask() {
    question=$1
    shift
    record answer "$question"
    complaint=$(limited "$@" 2>&1 >&3) && return
    refuse "$question" "$complaint"
    return 1
}

files() {
    for path; do
        if [ -r "$path" ]; then
            record file "$path"
            cat "$path" 2>/dev/null || record failed "$path"
        elif [ -e "$path" ]; then
            record denied "$path"
        fi
    done
}

# As files, for those of one line. It starts no program, since a host may have thousands.
lines() {
    for path; do
        if [ -r "$path" ] && IFS= read -r line 2>/dev/null <"$path"; then
            record file "$path"
            printf %s "$line"
        fi
    done
}

names() {
    for path; do
        if [ -e "$path" ] || [ -h "$path" ]; then record entry "$path"; fi
    done
}

entries() {
    for path; do
        if [ -d "$path" ] && { [ ! -r "$path" ] || [ ! -x "$path" ]; }; then
            record denied "$path"
        elif [ -e "$path" ]; then
            record entry "$path"
        fi
    done
}

links() {
    for path; do
        if [ -h "$path" ]; then
            record file "$path"
            readlink "$path"
        fi
    done
}

ask_kvm() {
    tsc=0
    if grep -q nonstop_tsc proc/cpuinfo; then tsc=1; fi
    # shellcheck disable=SC2086
    set -- "$tsc" $capabilities
    if has perl; then
        ask kvm perl -e "$perl_source" "$@"
        return
    fi
    for python in python3 /usr/libexec/platform-python; do
        if has "$python"; then
            ask kvm "$python" -IBS -c "$python_source" "$@"
            return
        fi
    done
    say kvm-state unasked
}

kvm() {
    if [ -c dev/kvm ] && { [ ! -r dev/kvm ] || [ ! -w dev/kvm ]; }; then
        say kvm-state denied
    elif [ -c dev/kvm ] && (: <>dev/kvm) 2>/dev/null; then
        if [ "$arch" = x86_64 ]; then ask_kvm; else say kvm-state opened; fi
    elif [ -d sys/class ] && [ ! -e sys/class/misc/kvm ]; then
        say kvm-state absent
    elif [ -e dev/kvm ]; then
        say kvm-state denied
    else
        say kvm-state hidden
    fi
}

system() {
    files proc/cpuinfo proc/meminfo proc/sysinfo proc/spl/kstat/zfs/arcstats
    for name in hostname osrelease random/boot_id sched_rt_runtime_us; do
        files "proc/sys/kernel/$name"
    done
    cpus=sys/devices/system/cpu nodes=sys/devices/system/node mm=sys/kernel/mm
    files $cpus/online $cpus/cpu[0-9]*/topology/*_siblings_list $cpus/vulnerabilities/*
    files $nodes/node*/cpulist $nodes/node*/meminfo
    for pool in "$mm"/hugepages/* "$nodes"/node*/hugepages/*; do
        files "$pool/nr_hugepages" "$pool/free_hugepages"
    done
    files $mm/transparent_hugepage/enabled $mm/ksm/run $mm/ksm/pages_sharing $mm/ksm/ksm_zero_pages
    for name in nested sev sev_es sev_snp tdx; do
        files sys/module/kvm*/parameters/"$name"
    done
    files sys/firmware/uv/prot_virt_host sys/class/dmi/id/sys_vendor
    files var/lib/kubelet/cpu_manager_state var/lib/origin/openshift.local.volumes/cpu_manager_state
    entries sys/kernel/iommu_groups sys/kernel/iommu_groups/* dev/sev sys/class/misc/sev
    entries sys/bus sys/class sys/firmware/ipl sys/module $mm
    files sys/kernel/iommu_groups/*/name sys/bus/pci/drivers/vfio-pci/*:*/uevent
    links sys/bus/pci/drivers/vfio-pci/*:*/iommu_group
    for type in sys/class/mdev_bus/*/mdev_supported_types/*; do
        files "$type/name" "$type/available_instances"
    done
    for function in sys/bus/pci/drivers/nvidia/*:*; do
        files "$function/nvidia/creatable_vgpu_types" "$function/nvidia/current_vgpu_type"
    done
}

networks() {
    for link in sys/class/net/*; do
        lines "$link/mtu" "$link/bridge/vlan_filtering"
        names "$link/bridge" "$link/device" "$link/master" "$link"/brif/*
        if [ -e sys/class/net/ovs-system ] || [ -e sys/class/net/ovs-netdev ]; then
            case $link in */tap* | */vnet* | */veth*) ;; *) files "$link/uevent" ;; esac
        fi
    done
    # Under another root, this would show the VLANs of a container.
    if [ "$root" = / ] && has bridge; then ask vlans bridge -json -compressvlans vlan show; fi
}

addresses() {
    net=proc/net
    # Under another root, that folder would show the addresses of a container.
    if [ "$root" != / ]; then net=proc/1/net; fi
    # Only the host's own addresses leave it, since a router has a million routes.
    record file $net/fib_trie
    awk '$1 == "|--" { leaf = $0 } $3 == "LOCAL" { print leaf; print }' $net/fib_trie 2>/dev/null ||
        record failed $net/fib_trie
    files $net/if_inet6 $net/arp
}

# The mount table comes last, since looking for a path can mount a file system.
disks() {
    if [ -n "$paths" ]; then printf %s "$paths" | ask paths sh -c "$paths_source"; fi
    for device in sys/block/*; do
        lines "$device/wwid" "$device/device/wwid" "$device/dm/uuid" "$device/dm/name"
        names "$device"/slaves/* "$device/${device##*/}"*
    done
    set -- proc/self/mountinfo proc/mounts
    if [ "$root" != / ] && [ -e proc/1/mountinfo ]; then set -- proc/1/mountinfo; fi
    files "$@"
}

qemu() {
    set -- "usr/bin/qemu-system-$arch" usr/libexec/qemu-kvm "usr/local/bin/qemu-system-$arch"
    # Under another root, the PATH leads to the programs of a container, not to the host's.
    if [ "$root" = / ]; then set -- "$@" "$(command -v "qemu-system-$arch")"; fi
    for program; do
        if [ -x "$program" ]; then
            ask qemu-version "$program" --version
            ask qemu-machines "$program" -machine help
            ask qemu-cpus "$program" -cpu help
            return
        fi
    done
}

proxmox() {
    files usr/share/perl5/PVE/pvecfg.pm usr/share/kvm/recognized-CPUID-flags-x86_64
    files usr/share/kvm/cpu-models-x86_64.json usr/share/kvm/machine-versions-x86_64.json
    # /etc/pve is a file system of Proxmox's own, which hangs when its daemon does.
    limited /bin/sh -c '[ -e etc/pve ]' 2>/dev/null
    case $? in
        0) ;;
        1) return ;;
        *) record failed etc/pve && return ;;
    esac
    entries etc/pve etc/pve/mapping
    links etc/pve/local
    files etc/pve/.members etc/pve/storage.cfg etc/pve/corosync.conf etc/pve/ceph.conf
    entries var/lib/ceph var/lib/ceph/osd var/lib/ceph/osd/*
    files etc/pve/mapping/pci.cfg etc/pve/mapping/usb.cfg etc/pve/mapping/directory.cfg
    if ! "$roll_call"; then proxmox_storages; fi
    if "$with_vms"; then proxmox_vms; fi
}

proxmox_storages() {
    record file var/lib/dpkg/status
    sed -n '/^Package: qemu-server$/,/^$/p' var/lib/dpkg/status 2>/dev/null
    if [ -x usr/sbin/pvesm ]; then ask proxmox-storages usr/sbin/pvesm status; fi
    # shellcheck disable=SC2016
    list='cd ".$1" || exit
        if [ -e snippets ]; then cd snippets && [ -r . ] || exit; else exit 0; fi
        for file in *; do
            if [ -f "$file" ] && [ -x "$file" ]; then echo "x $file"; elif [ -f "$file" ]; then echo "- $file"; fi
        done'
    own=$(awk '/^[a-z]/ { path = has = "" } $1 == "path" { path = $2 } $1 == "content" { has = $2 ~ /snippets/ }
        path && has { print path; has = "" }' etc/pve/storage.cfg 2>/dev/null)
    for folder in /var/lib/vz $own; do
        ask "snippets-$folder" sh -c "$list" sh "$folder"
    done
}

proxmox_vms() {
    entries etc/pve/virtual-guest etc/pve/local/qemu-server run/qemu-server
    files etc/pve/.vmlist etc/pve/virtual-guest/cpu-models.conf etc/pve/local/qemu-server/[0-9]*.conf
    entries etc/pve/local/lxc etc/pve/ha etc/pve/sdn
    files etc/pve/datacenter.cfg etc/pve/replication.cfg etc/pve/sdn/.running-config
    files etc/pve/ha/resources.cfg etc/pve/ha/groups.cfg etc/pve/ha/rules.cfg etc/pve/ha/manager_status
    set -- etc/pve/local/lxc/[0-9]*.conf
    files "$@"
    if [ -e "$1" ]; then ask proxmox-containers usr/sbin/pct list; fi
    for pid_file in run/qemu-server/[0-9]*.pid; do
        files "$pid_file"
        pid=$(cat "$pid_file" 2>/dev/null)
        case $pid in '' | *[!0-9]*) continue ;; esac
        files "proc/$pid/cmdline"
        links "proc/$pid/exe"
    done
}

libvirt() {
    if [ "$root" = / ] && has virsh; then ask virsh-version virsh --version; fi
    for socket in run/libvirt/virtqemud-sock run/libvirt/libvirt-sock; do
        if [ -z "$uri" ] && [ -S "$socket" ]; then
            uri=qemu:///system
            if [ "$root" != / ]; then uri="qemu+unix:///system?socket=$PWD/$socket"; fi
        fi
    done
    if [ -z "$uri" ]; then
        set -- etc/libvirt/qemu/*.xml run/libvirt/qemu/*.xml
        for domain; do
            if [ -e "$domain" ]; then refuse domains-all "libvirt has domains, but is not running" && return; fi
        done
        return
    fi
    has virsh || { refuse domains-all "virsh is not installed" && return; }
    set -- virsh --quiet --connect "$uri"
    if ask libvirt-version "$@" version --daemon; then
        libvirt_host "$@"
    elif [ "$complaint" = "$no_answer" ]; then
        refuse domains-all "$complaint"
        return
    else
        # An account outside the group libvirt may still list and read domains.
        set -- "$@" --readonly
        ask libvirt-version "$@" version --daemon || { refuse domains-all "$complaint" && return; }
    fi
    libvirt_pools "$@"
    if ! "$roll_call"; then libvirt_lists "$@"; fi
    if "$with_vms"; then libvirt_domains "$@"; fi
}

# Records the active pools, and adds their folders to $paths.
libvirt_pools() {
    pools=$(limited "$@" pool-list --uuid 2>/dev/null) || return
    say libvirt-pools "$pools"
    for uuid in $pools; do
        xml=$(limited "$@" pool-dumpxml "$uuid" 2>/dev/null) || continue
        say "pool-$uuid" "$xml"
        case $xml in "<pool type='dir'"* | "<pool type='fs'"*) ;; *) continue ;; esac
        paths="$paths$(printf '%s\n' "$xml" | sed -n '/<target>/,$s:^ *<path>\(/.*\)</path>$:\1:p')/
"
    done
}

# Records the active networks, each with the links that it needs and its port groups.
libvirt_networks() {
    active=$(limited "$@" net-list --name 2>/dev/null) || return
    say libvirt-networks "$active"
    printf '%s\n' "$active" | while read -r network; do
        [ -n "$network" ] || continue
        xml=$(limited "$@" net-dumpxml --network "$network" 2>/dev/null </dev/null) || continue
        record answer "network-$network"
        printf '%s\n' "$xml" | sed -En "s/^ *<(bridge name|interface dev|portgroup name)='([^']*)'.*/\1 \2/p"
    done
}

libvirt_lists() {
    libvirt_networks "$@"
    ask libvirt-filters "$@" nwfilter-list
    ask libvirt-secrets "$@" secret-list
    conf=etc/libvirt/qemu.conf
    case $uri in */session*) conf=${XDG_CONFIG_HOME:-$HOME/.config}/libvirt/qemu.conf ;; esac
    # Only this setting leaves the host, since others hold passwords.
    # shellcheck disable=SC2016
    ask libvirt-shared awk '/^[ \t]*shared_filesystems[ \t]*=/ { on = 1 } on { print } /]/ { on = 0 }' "$conf"
}

# The arguments are virsh with its options.
libvirt_host() {
    if "$roll_call"; then return; fi
    case $arch in
        x86_64) machine=q35 ;;
        aarch64) machine=virt ;;
        s390x) machine=s390-ccw-virtio ;;
        *) return ;;
    esac
    ask libvirt-capabilities "$@" capabilities
    ask libvirt-domain-capabilities "$@" domcapabilities --virttype kvm --machine $machine || {
        ask libvirt-emulation "$@" domcapabilities --virttype qemu --machine $machine
        return
    }
    # libvirt's own expansion of the host model holds for models that hostcap's catalog lacks.
    limited "$@" domcapabilities --virttype kvm --machine $machine 2>/dev/null |
        ask libvirt-features "$@" hypervisor-cpu-baseline --features --virttype kvm --machine $machine /dev/stdin
}

# Records the list $1, which virsh prints with the options $2, and keeps its UUIDs in $uuids.
list_domains() {
    list=$1 filter=$2
    shift 2
    # shellcheck disable=SC2086
    if uuids=$(limited "$@" list --uuid $filter 2>&1); then
        uuids=$(printf '%s\n' "$uuids" | grep -E '^[0-9a-f-]{36} *$')
        say "domains-$list" "$uuids"
    else
        refuse "domains-$list" "$uuids"
        uuids=
        return 1
    fi
}

# Records the XML of the kind $1 of each of $uuids, which the virsh command $2 prints. One virsh
# serves fifty domains, since it takes longer to start than to answer.
dump_domains() {
    if "$roll_call"; then return; fi
    kind=$1 dump=$2 commands='' count=0
    shift 2
    for uuid in $uuids end; do
        if [ "$uuid" != end ]; then
            commands="${commands}echo '
$mark answer domain-$kind-$uuid
'; $dump $uuid; "
            count=$((count + 1))
        fi
        if [ $count = 50 ] || { [ "$uuid" = end ] && [ $count != 0 ]; }; then
            limited "$@" "$commands" 2>/dev/null
            commands='' count=0
        fi
    done
}

libvirt_domains() {
    list_domains all --all "$@" || return
    dump_domains inactive 'dumpxml --inactive' "$@"
    list_domains running '' "$@" && dump_domains live dumpxml "$@"
    list_domains saved '--inactive --with-managed-save' "$@" && dump_domains saved managedsave-dumpxml "$@"
    list_domains transient --transient "$@"
    if "$roll_call"; then return; fi
    list_domains snapshots '--all --with-snapshot' "$@"
    list_domains autostart '--all --autostart' "$@"
}

nova() {
    for package in usr/lib/python3*/*-packages/nova-[0-9]*-info; do
        if [ -e "$package" ]; then say nova-version "${package##*/}"; fi
    done
    "$with_vms" || return
    entries etc/nova
    [ -e etc/nova/nova.conf ] || return
    # Only these settings leave the host, since the others hold passwords. nova-compute.conf is
    # read last, as on Debian.
    settings='cpu_[a-z_]*|hw_machine_type|virt_type|skip_(hypervisor_version_check_on_lm|cpu_compare_[a-z_]*)'
    record file etc/nova/nova.conf
    for conf in etc/nova/nova.conf etc/nova/nova-compute.conf; do
        if [ -r $conf ]; then
            grep -E "^(\[[A-Za-z0-9_.:-]*\] *\$|($settings) *[=:])" $conf
        elif [ -e $conf ]; then
            record denied etc/nova/nova.conf
        fi
    done
}

main() {
    export LC_ALL=C
    CDPATH='' cd -- "$root" || exit
    arch=$(uname -m) no_answer="no answer within $seconds s"
    say arch "$arch"
    say page-size "$(getconf PAGESIZE 2>/dev/null)"
    if ! "$roll_call"; then
        system
        networks
        addresses
        kvm
        qemu
    fi
    proxmox
    libvirt
    nova
    disks
    record end ""
}

main </dev/null 3>&1
