/* The stat family. Before glibc 2.33 these were inline wrappers of __xstat and its kin. */
#include "shim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* New glibc keeps the old entry points for old binaries only, so the linker must be told their version. */
extern int old_stat(int, const char *, struct stat *), old_lstat(int, const char *, struct stat *);
extern int old_fstat(int, int, struct stat *), old_fstatat(int, int, const char *, struct stat *, int);
extern int old_mknodat(int, int, const char *, mode_t, dev_t *);
__asm__(".symver old_stat, __xstat@" FIRST_VERSION);
__asm__(".symver old_lstat, __lxstat@" FIRST_VERSION);
__asm__(".symver old_fstat, __fxstat@" FIRST_VERSION);
__asm__(".symver old_fstatat, __fxstatat@" BY_ARCH("GLIBC_2.4", "GLIBC_2.17"));
__asm__(".symver old_mknodat, __xmknodat@" BY_ARCH("GLIBC_2.4", "GLIBC_2.17"));

enum { STAT_LAYOUT = BY_ARCH(1, 0), MKNOD_LAYOUT = 0 };

#define FAMILY(stat_, lstat_, fstat_, fstatat_)                                        \
    SHIM(int, stat_, const char *path, struct stat *status)                            \
    {                                                                                  \
        PREFER_NATIVE(stat_, path, status);                                            \
        return old_stat(STAT_LAYOUT, path, status);                                    \
    }                                                                                  \
    SHIM(int, lstat_, const char *path, struct stat *status)                           \
    {                                                                                  \
        PREFER_NATIVE(lstat_, path, status);                                           \
        return old_lstat(STAT_LAYOUT, path, status);                                   \
    }                                                                                  \
    SHIM(int, fstat_, int fd, struct stat *status)                                     \
    {                                                                                  \
        PREFER_NATIVE(fstat_, fd, status);                                             \
        return old_fstat(STAT_LAYOUT, fd, status);                                     \
    }                                                                                  \
    SHIM(int, fstatat_, int folder, const char *path, struct stat *status, int flags) \
    {                                                                                  \
        PREFER_NATIVE(fstatat_, folder, path, status, flags);                          \
        return old_fstatat(STAT_LAYOUT, folder, path, status, flags);                  \
    }

FAMILY(stat, lstat, fstat, fstatat)
FAMILY(stat64, lstat64, fstat64, fstatat64)

SHIM(int, mknod, const char *path, mode_t mode, dev_t device)
{
    PREFER_NATIVE(mknod, path, mode, device);
    return old_mknodat(MKNOD_LAYOUT, AT_FDCWD, path, mode, &device);
}

SHIM(int, mknodat, int folder, const char *path, mode_t mode, dev_t device)
{
    PREFER_NATIVE(mknodat, folder, path, mode, device);
    return old_mknodat(MKNOD_LAYOUT, folder, path, mode, &device);
}

/* The kernel's struct statx. */
struct moment {
    int64_t seconds;
    uint32_t nanoseconds, unused;
};
struct extended {
    uint32_t mask, block_size;
    uint64_t attributes;
    uint32_t links, user, group;
    uint16_t mode, unused;
    uint64_t inode, size, blocks, attributes_mask;
    struct moment accessed, born, changed, modified;
    uint32_t special_major, special_minor, device_major, device_minor;
    uint64_t later[14];
};
_Static_assert(sizeof(struct extended) == 256, "struct statx");

enum { BASIC_STATS = 0x7ff };

static struct moment moment(struct timespec time)
{
    return (struct moment){time.tv_sec, time.tv_nsec, 0};
}

SHIM(int, statx, int folder, const char *path, int flags, unsigned mask, struct extended *out)
{
    PREFER_NATIVE(statx, folder, path, flags, mask, out);
    int result = syscall(BY_ARCH(332, 291), folder, path, flags, mask, out);
    if (result == 0 || errno != ENOSYS)
        return result;

    /* Linux before 4.11. Like glibc, give what fstatat knows, and refuse the flags that it lacks. */
    struct stat status;
    if (flags & ~(AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_SYMLINK_NOFOLLOW))
        return fail(EINVAL);
    if (old_fstatat(STAT_LAYOUT, folder, path, &status, flags))
        return -1;
    *out = (struct extended){
        .mask = BASIC_STATS,
        .block_size = status.st_blksize,
        .links = status.st_nlink,
        .user = status.st_uid,
        .group = status.st_gid,
        .mode = status.st_mode,
        .inode = status.st_ino,
        .size = status.st_size,
        .blocks = status.st_blocks,
        .accessed = moment(status.st_atim),
        .changed = moment(status.st_ctim),
        .modified = moment(status.st_mtim),
        .special_major = major(status.st_rdev),
        .special_minor = minor(status.st_rdev),
        .device_major = major(status.st_dev),
        .device_minor = minor(status.st_dev),
    };
    return 0;
}
