/* Wrappers of system calls. Where the kernel lacks one, each does what glibc's own wrapper does. */
#include "shim.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>

enum { CLOSE_RANGE = 436 };

/* Both architectures pass integers and pointers alike in registers, and the kernel narrows each to its type. */
#define PLAIN(name, number)                                            \
    SHIM(long, name, long a, long b, long c, long d, long e)           \
    {                                                                  \
        PREFER_NATIVE(name, a, b, c, d, e);                            \
        return syscall(number, a, b, c, d, e);                         \
    }

PLAIN(gettid, SYS_gettid)
PLAIN(tgkill, SYS_tgkill)
PLAIN(sched_setattr, BY_ARCH(314, 274))
PLAIN(sched_getattr, BY_ARCH(315, 275))
PLAIN(memfd_create, BY_ARCH(319, 279))
PLAIN(execveat, BY_ARCH(322, 281))
PLAIN(pidfd_send_signal, 424)
PLAIN(open_tree, 428)
PLAIN(move_mount, 429)
PLAIN(fsopen, 430)
PLAIN(fsconfig, 431)
PLAIN(fsmount, 432)
PLAIN(fspick, 433)
PLAIN(pidfd_open, 434)
PLAIN(close_range, CLOSE_RANGE)
PLAIN(pidfd_getfd, 438)
PLAIN(process_madvise, 440)
PLAIN(mount_setattr, 442)
PLAIN(process_mrelease, 448)
PLAIN(mseal, 462)

SHIM(int, openat2, int folder, const char *path, const void *how, size_t size)
{
    PREFER_NATIVE(openat2, folder, path, how, size);
    return CANCELLABLE(437, folder, path, how, size);
}

SHIM(int, getcpu, unsigned *cpu, unsigned *node)
{
    PREFER_NATIVE(getcpu, cpu, node);
    return syscall(BY_ARCH(309, 168), cpu, node, NULL);
}

SHIM(ssize_t, getdents64, int fd, void *buffer, size_t size)
{
    PREFER_NATIVE(getdents64, fd, buffer, size);
    return syscall(SYS_getdents64, fd, buffer, size > INT_MAX ? INT_MAX : size);
}

SHIM(ssize_t, copy_file_range, int from, off_t *from_offset, int to, off_t *to_offset, size_t size, unsigned flags)
{
    PREFER_NATIVE(copy_file_range, from, from_offset, to, to_offset, size, flags);
    return CANCELLABLE(BY_ARCH(326, 285), from, from_offset, to, to_offset, size, flags);
}

SHIM(int, epoll_pwait2, int fd, void *events, int most, const void *timeout, const void *signals)
{
    PREFER_NATIVE(epoll_pwait2, fd, events, most, timeout, signals);
    /* The last argument is the size of the kernel's signal set. */
    return CANCELLABLE(441, fd, events, most, timeout, signals, 8L);
}

SHIM(int, renameat2, int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    PREFER_NATIVE(renameat2, from_folder, from, to_folder, to, flags);
    if (!flags)
        return renameat(from_folder, from, to_folder, to);
    int result = syscall(BY_ARCH(316, 276), from_folder, from, to_folder, to, flags);
    return result && errno == ENOSYS ? fail(EINVAL) : result;
}

SHIM(int, mlock2, const void *start, size_t size, unsigned flags)
{
    PREFER_NATIVE(mlock2, start, size, flags);
    if (!flags)
        return mlock(start, size);
    int result = syscall(BY_ARCH(325, 284), start, size, flags);
    return result && errno == ENOSYS ? fail(EINVAL) : result;
}

#define VECTORED(name, number, here, there)                                                    \
    SHIM(ssize_t, name, int fd, const struct iovec *pieces, int count, off_t offset, int flags) \
    {                                                                                          \
        PREFER_NATIVE(name, fd, pieces, count, offset, flags);                                 \
        ssize_t result = CANCELLABLE(number, (long)fd, pieces, (long)count, offset, 0L, flags); \
        if (result >= 0 || errno != ENOSYS)                                                    \
            return result;                                                                     \
        if (flags)                                                                             \
            return fail(ENOTSUP);                                                              \
        return offset == -1 ? here(fd, pieces, count) : there(fd, pieces, count, offset);      \
    }

VECTORED(preadv2, BY_ARCH(327, 286), readv, preadv)
VECTORED(preadv64v2, BY_ARCH(327, 286), readv, preadv)
VECTORED(pwritev2, BY_ARCH(328, 287), writev, pwritev)
VECTORED(pwritev64v2, BY_ARCH(328, 287), writev, pwritev)

/* This runs between fork and exec, so it allocates nothing. */
static void close_listed(int folder, int lowest)
{
    struct entry {
        uint64_t inode, next;
        uint16_t size;
        char type, name[];
    };
    char buffer[1024] __attribute__((aligned(8)));
    long size;
    /* A descriptor's position in this listing is its number, so closing others skips none. */
    while ((size = syscall(SYS_getdents64, folder, buffer, sizeof buffer)) > 0)
        for (long at = 0; at < size; at += ((struct entry *)(buffer + at))->size) {
            const char *name = ((struct entry *)(buffer + at))->name;
            int fd = 0;
            for (const char *digit = name; *digit >= '0'; digit++)
                fd = 10 * fd + (*digit - '0');
            if (*name != '.' && fd >= lowest && fd != folder)
                syscall(SYS_close, fd);
        }
    syscall(SYS_close, folder);
}

SHIM(void, closefrom, int lowest)
{
    PREFER_NATIVE(closefrom, lowest);
    lowest = lowest < 0 ? 0 : lowest;
    if (syscall(CLOSE_RANGE, lowest, ~0U, 0) == 0)
        return;
    int folder = syscall(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0)
        return close_listed(folder, lowest);
    struct rlimit limit = {0, 1 << 20};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (rlim_t fd = lowest; fd < limit.rlim_max && fd < INT_MAX; fd++)
        syscall(SYS_close, (int)fd);
}
