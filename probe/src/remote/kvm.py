"""kvm.pl, for hosts that have Python 3 and no Perl."""

import ctypes
import errno
import json
import os
import struct
import sys
from fcntl import ioctl

with_tsc, *capabilities = map(int, sys.argv[1:])
kvm = os.open("dev/kvm", os.O_RDWR)


def row(*numbers):
    return " ".join(format(number, "08x") for number in numbers)


def table(request, room, header, entry):
    buffer = bytearray(struct.pack(header, room)) + bytes(room * struct.calcsize(entry))
    ioctl(kvm, request, buffer)
    (count,) = struct.unpack_from(header, buffer)
    return list(struct.iter_unpack(entry, buffer[struct.calcsize(header) :]))[:count]


def feature_msr(index):
    request = bytearray(struct.pack("=I4xI12x", 1, index))
    if ioctl(kvm, 0xC008AE88, request) != 1:
        sys.exit("a feature MSR cannot be read")
    return row(*struct.unpack("=8xI4xQ", request))


def amx_refused():
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    components = ctypes.c_uint64()
    failed = syscall(158, 0x1021, ctypes.byref(components))
    if components.value >> 18 & 1:
        failed = syscall(158, 0x1025, 18)
    return bool(failed) and ctypes.get_errno() != errno.EINVAL


def tsc_khz():
    vm = ioctl(kvm, 0xAE01, 0)
    try:
        return ioctl(vm, 0xAEA3, 0)
    except OSError:
        return ioctl(ioctl(vm, 0xAE41, 0), 0xAEA3, 0)


refused = amx_refused()
feature_msrs = table(0xC004AE0A, 1024, "=I", "=I") if ioctl(kvm, 0xAE03, 153) else []
answers = {
    "kvmAnswers": 1,
    "cpuid": [row(*entry) for entry in table(0xC008AE05, 256, "=I4x", "=2I4x4I12x")],
    "featureMsrs": [feature_msr(*entry) for entry in feature_msrs],
    "msrs": [row(*entry) for entry in table(0xC004AE02, 1024, "=I", "=I")],
    "capabilities": [number for number in capabilities if ioctl(kvm, 0xAE03, number) > 0],
    "amxRefused": refused,
    "tscKhz": tsc_khz() if with_tsc else None,
}
print(json.dumps(answers))
