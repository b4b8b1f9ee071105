/* Changing a file's mode without following a symlink. Before glibc 2.32 that fails for every file. */
#include "shim.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static int change_opened(int fd, mode_t mode)
{
    struct stat status;
    char path[32];
    /* Which function a call to fstat becomes depends on the headers. */
    if (syscall(SYS_newfstatat, fd, "", &status, AT_EMPTY_PATH))
        return -1;
    if (S_ISLNK(status.st_mode))
        return fail(EOPNOTSUPP);
    /* fchmod takes no O_PATH descriptor, but its link in /proc leads to the same file. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return chmod(path, mode) ? fail(errno == ENOENT ? EOPNOTSUPP : errno) : 0;
}

int wheelfix_fchmodat(int folder, const char *path, mode_t mode, int flags)
{
    if (flags != AT_SYMLINK_NOFOLLOW || glibc_minor() >= SINCE_fchmodat)
        return fchmodat(folder, path, mode, flags);
    int fd = syscall(SYS_openat, folder, path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -1;
    int result = change_opened(fd, mode);
    syscall(SYS_close, fd);
    return result;
}

int wheelfix_lchmod(const char *path, mode_t mode)
{
    return wheelfix_fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW);
}
