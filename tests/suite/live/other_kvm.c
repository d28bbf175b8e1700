/* Preloaded into QEMU, this answers its questions about the host from the file in $OTHER_KVM.
 * Each line has a letter and six hexadecimal words: c for a CPUID entry, f for a feature MSR and
 * its value, m for a listed MSR. Every other request goes to the real /dev/kvm. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/kvm.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static unsigned long rows[256][6];

static unsigned load(char wanted)
{
    FILE *file = fopen(getenv("OTHER_KVM"), "r");
    unsigned count = 0;
    char kind;
    for (unsigned long *r = rows[0];
         fscanf(file, " %c %lx %lx %lx %lx %lx %lx", &kind, r, r + 1, r + 2, r + 3, r + 4, r + 5) == 7;
         r = rows[count])
        count += kind == wanted;
    fclose(file);
    return count;
}

static int fail(int error)
{
    errno = error;
    return -1;
}

static int list_cpuid(struct kvm_cpuid2 *table)
{
    unsigned count = load('c');
    if (table->nent < count)
        return fail(E2BIG);
    table->nent = count;
    for (unsigned i = 0; i < count; i++) {
        unsigned long *r = rows[i];
        table->entries[i] = (struct kvm_cpuid_entry2){r[0], r[1], 0, r[2], r[3], r[4], r[5]};
    }
    return 0;
}

static int list_msrs(struct kvm_msr_list *list, char kind)
{
    unsigned room = list->nmsrs;
    list->nmsrs = load(kind);
    if (room < list->nmsrs)
        return fail(E2BIG);
    for (unsigned i = 0; i < list->nmsrs; i++)
        list->indices[i] = rows[i][0];
    return 0;
}

static int read_msr(struct kvm_msr_entry *entry)
{
    for (unsigned i = 0, count = load('f'); i < count; i++)
        if (rows[i][0] == entry->index) {
            entry->data = rows[i][1];
            return 1;
        }
    return 0;
}

int ioctl(int fd, unsigned long request, void *argument)
{
    switch ((unsigned)request) {
    case KVM_GET_SUPPORTED_CPUID:
        return list_cpuid(argument);
    case KVM_GET_MSR_INDEX_LIST:
        return list_msrs(argument, 'm');
    case KVM_GET_MSR_FEATURE_INDEX_LIST:
        return list_msrs(argument, 'f');
    case KVM_GET_MSRS:
        return read_msr(((struct kvm_msrs *)argument)->entries);
    case KVM_GET_DEVICE_ATTR: /* QEMU then takes the XSAVE components from the CPUID entries. */
        return fail(ENXIO);
    default:
        return syscall(SYS_ioctl, fd, request, argument);
    }
}
