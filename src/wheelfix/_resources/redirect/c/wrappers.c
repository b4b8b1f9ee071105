/* What the wrappers do: swap the path, and call the real function. */
#include "redirect.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* No call can succeed on this. Each function then fails in its own way: freopen closes, a C++ stream sets failbit. */
static const char NOWHERE[] = "/dev/null/read-only";

/* The bits of libstdc++'s std::ios_base::openmode. */
enum { APPEND = 1, OUT = 16, TRUNCATE = 32 };

static long call(function *real, const long *arguments)
{
    return real(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
}

static int would_write(enum writes writes, long mode)
{
    const char *letters = (const char *)mode;
    switch (writes) {
    case OPEN_FLAGS:
        return (mode & (O_WRONLY | O_RDWR | O_TRUNC)) != 0;
    case ACCESS_MODE:
        return (mode & W_OK) != 0;
    case STDIO_MODE:
        return letters[0] == 'w' || letters[0] == 'a' || letters[strcspn(letters, "+,")] == '+';
    case STREAM_MODE:
        return (mode & (APPEND | OUT | TRUNCATE)) != 0;
    default:
        return writes == ALWAYS;
    }
}

/* The path to use, or NULL to leave the call as it is. Shipped files are read-only, as a system's data is to an
   ordinary user: installers may share them between environments by hard links. */
static const char *substitute(const char *path, char *buffer, enum writes writes, long mode)
{
    enum place place = redirect(path, FILES, buffer);
    if (place == UNCHANGED)
        return NULL;
    if (would_write(writes, mode))
        return place == IN_WHEEL ? NOWHERE : NULL;
    return buffer;
}

static long finish(long result, const char *path)
{
    if (path == NOWHERE)
        errno = EACCES;
    return result;
}

long call_with_path(function *real, long *arguments, int position, enum writes writes)
{
    const char *path = (const char *)arguments[position];
    size_t room = room_for(path, FILES);
    if (!room)
        return call(real, arguments);
    char buffer[room];
    if ((path = substitute(path, buffer, writes, arguments[position + 1])))
        arguments[position] = (long)path;
    return finish(call(real, arguments), path);
}

/* In both of libstdc++'s ABIs a string starts with a pointer to its text, which is all that a stream takes from it. */
long call_with_string(function *real, long *arguments, int position, enum writes writes)
{
    const char *path = *(const char **)arguments[position];
    size_t room = room_for(path, FILES);
    if (!room)
        return call(real, arguments);
    char buffer[room];
    struct {
        const char *text;
        size_t length, capacity, unused;
    } string;
    if ((path = substitute(path, buffer, writes, arguments[position + 1]))) {
        string.text = path;
        string.length = string.capacity = strlen(path);
        arguments[position] = (long)&string;
    }
    return finish(call(real, arguments), path);
}

/* Not inlined, even at link time, since its buffer would cost the wrapper its tail call. */
__attribute__((noinline)) int is_shipped_library(const char *path)
{
    size_t room = room_for(path, LIBRARIES);
    char buffer[room + 1];
    return room && redirect(path, LIBRARIES, buffer) != UNCHANGED;
}

__attribute__((noinline)) long call_loader(function *real, long first, long second, long third, int position)
{
    long arguments[] = {first, second, third};
    const char *path = (const char *)arguments[position];
    char buffer[room_for(path, LIBRARIES)];
    if (redirect(path, LIBRARIES, buffer) != UNCHANGED)
        arguments[position] = (long)buffer;
    return real(arguments[0], arguments[1], arguments[2]);
}

long statx_by_system_call(long folder, ...)
{
    va_list list;
    va_start(list, folder);
    long path = va_arg(list, long), flags = va_arg(list, long), mask = va_arg(list, long), out = va_arg(list, long);
    va_end(list);
#ifdef __x86_64__
    return syscall(332, folder, path, flags, mask, out);
#else
    return syscall(291, folder, path, flags, mask, out);
#endif
}

#ifdef GLOB_ALTDIRFUNC
/* glob can be told to look through our functions. Its results then keep the caller's spelling. */

static void *open_folder(const char *path)
{
    size_t room = room_for(path, FILES);
    char buffer[room + 1];
    return opendir(room && redirect(path, FILES, buffer) != UNCHANGED ? buffer : path);
}

static struct dirent *read_folder(void *folder)
{
    return readdir(folder);
}

static void close_folder(void *folder)
{
    closedir(folder);
}

/* Old glibc has no symbol for stat. On these processors the kernel's structure is glibc's. */
static int examine(const char *path, struct stat *status, int flags)
{
    size_t room = room_for(path, FILES);
    char buffer[room + 1];
    path = room && redirect(path, FILES, buffer) != UNCHANGED ? buffer : path;
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, flags);
}

static int examine_target(const char *path, struct stat *status)
{
    return examine(path, status, 0);
}

static int examine_link(const char *path, struct stat *status)
{
    return examine(path, status, AT_SYMLINK_NOFOLLOW);
}

long call_glob(function *real, long *arguments, int position, enum writes writes)
{
    (void)writes;
    glob_t *found = (glob_t *)arguments[3];
    if (!found || arguments[1] & GLOB_ALTDIRFUNC || !room_for((const char *)arguments[position], FILES))
        return call(real, arguments);
    found->gl_opendir = open_folder;
    found->gl_readdir = read_folder;
    found->gl_closedir = close_folder;
    found->gl_stat = examine_target;
    found->gl_lstat = examine_link;
    arguments[1] |= GLOB_ALTDIRFUNC;
    long result = call(real, arguments);
    found->gl_flags &= ~GLOB_ALTDIRFUNC;
    return result;
}
#endif
