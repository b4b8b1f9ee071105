/* The wrappers of calls on one file: swap the path, and call the real function. They are as safe in a signal handler
   as the real function is. */

#include <sys/stat.h>

/* How a call shows that it would write. All but the first two look at the argument after the path. */
enum writes { NEVER, ALWAYS, OPEN_FLAGS, ACCESS_MODE, STDIO_MODE, STREAM_MODE };

/* No call can succeed on this. Each function then fails in its own way: freopen closes, a C++ stream sets failbit. */
static const char NOWHERE[] = "/dev/null/read-only";

/* The bits of libstdc++'s std::ios_base::openmode. */
enum { APPEND = 1, OUT = 16, TRUNCATE = 32 };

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
SHARED const char *substitute(const char *path, char *buffer, enum writes writes, long mode)
{
    enum place place = redirect(path, FILES, buffer);
    if (place == UNCHANGED)
        return NULL;
    if (would_write(writes, mode))
        return place == IN_WHEEL ? NOWHERE : NULL;
    return buffer;
}

static inline long finish(long result, const char *path)
{
    if (path == NOWHERE)
        errno = EACCES;
    return result;
}

SHARED long call_with_path(function *real, long *arguments, int position, enum writes writes)
{
    const char *path = (const char *)arguments[position];
    size_t room = room_for(path, FILES);
    if (!room)
        return pass_on(real, arguments);
    char buffer[room];
    if ((path = substitute(path, buffer, writes, arguments[position + 1])))
        arguments[position] = (long)path;
    return finish(pass_on(real, arguments), path);
}

/* For a call that only reads: swap a path argument for the one in `buffer`, which has `room_for` it. */
SHARED enum place redirect_argument(long *argument, size_t room, char *buffer)
{
    enum place place = room ? redirect((const char *)*argument, FILES, buffer) : UNCHANGED;
    if (place != UNCHANGED)
        *argument = (long)buffer;
    return place;
}

/* All shipped files have one time, that of the installation. Installers date each file as they write it, so a compiled
   file could look older than its source, and Guile then compiles its whole library again. The layout of `struct stat`
   is the same for all these functions only on a 64-bit processor. */
SHARED long call_stat(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    const char *path = (const char *)arguments[position];
    size_t room = room_for(path, FILES);
    char buffer[room + 1];
    enum place place = redirect_argument(&arguments[position], room, buffer);
    long result = pass_on(real, arguments);
    if (sizeof(long) == 8 && place == IN_WHEEL && !(int)result) {
        struct stat *status = (struct stat *)arguments[position + 1], installed;
        arguments[position] = (long)own_folder;
        arguments[position + 1] = (long)&installed;
        if (!(int)pass_on(real, arguments))
            status->st_mtim = installed.st_mtim;
    }
    return result;
}

/* A shipped path resolves to itself, since the copy's own path would lead past the user's files in that folder. */
SHARED long call_realpath(function *real, long *arguments, int position, int takes_buffer)
{
    const char *path = (const char *)arguments[position];
    size_t room = room_for(path, FILES);
    char buffer[room + 1];
    enum place place = redirect_argument(&arguments[position], room, buffer);
    char *resolved = (char *)pass_on(real, arguments);
    if (!resolved || place == UNCHANGED || place == ON_SYSTEM)
        return (long)resolved;
    normalise(path, buffer);
    buffer[length_without_last_slashes(buffer)] = 0;
    if (takes_buffer && arguments[1])
        return (long)strcpy(resolved, buffer);
    free(resolved);
    return (long)strdup(buffer);
}

#if defined __x86_64__
#define STATX_NUMBER 332
#elif defined __i386__ || defined __powerpc__
#define STATX_NUMBER 383
#elif defined __arm__
#define STATX_NUMBER 397
#elif defined __s390__
#define STATX_NUMBER 379
#else
#define STATX_NUMBER 291
#endif

SHARED long statx_by_system_call(long folder, long path, long flags, long mask, long out)
{
    return syscall(STATX_NUMBER, folder, path, flags, mask, out);
}

/* Rust imports statx weakly, and makes the system call where it is null. A wrapper is never null, so it must do that. */
#define WRAP_WEAK_STATX(name, symbol, call, position, detail)          \
    extern function real_##name __asm__(symbol) __attribute__((weak)); \
    WRAPPER(name, real_##name ? real_##name : AS_FUNCTION(statx_by_system_call), call, position, detail)
