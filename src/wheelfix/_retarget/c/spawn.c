/* posix_spawn that reports a program which is missing or not executable. Before glibc 2.24 the call succeeds, and
   the child exits with 127. That glibc has no action to change directory, so the parent can look first. */
#include "shim.h"

#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The error that executing the file would give, or 0. */
static int obstacle(const char *path)
{
    struct stat status;
    /* A file action may be about to open that descriptor. */
    if (!strncmp(path, "/proc/self/fd/", 14) || !strncmp(path, "/dev/fd/", 8))
        return 0;
    if (syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0))
        return errno;
    if (!S_ISREG(status.st_mode) || !(status.st_mode & 0111))
        return EACCES;
    /* access() judges by the real user and group, which need not be the child's. */
    return getuid() == geteuid() && getgid() == getegid() && access(path, X_OK) ? errno : 0;
}

static int obstacle_on_path(const char *name)
{
    if (!*name || strchr(name, '/'))
        return obstacle(name);
    /* Such a glibc's default starts with the current folder. */
    const char *folder = getenv("PATH") ?: ":/bin:/usr/bin";
    for (int worst = ENOENT;; folder++) {
        char path[PATH_MAX];
        int size = strcspn(folder, ":");
        int fits = snprintf(path, sizeof path, "%.*s%s%s", size, folder, size ? "/" : "", name) < PATH_MAX;
        int code = fits ? obstacle(path) : ENAMETOOLONG;
        worst = code == EACCES ? code : worst;
        folder += size;
        if (!code || !*folder)
            return code ? worst : 0;
    }
}

#define SPAWN(name, look)                                                                                      \
    int wheelfix_##name(pid_t *child, const char *program, const posix_spawn_file_actions_t *actions,          \
                        const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment) \
    {                                                                                                          \
        int code = glibc_minor() < SINCE_##name ? look(program) : 0;                                           \
        return code ? code : name(child, program, actions, attributes, arguments, environment);                \
    }

SPAWN(posix_spawn, obstacle)
SPAWN(posix_spawnp, obstacle_on_path)
