/* The tracer, which --trace preloads into the test command. It logs who opens what, and changes nothing.

   The log is the file `log` beside this library. A record is three strings, each ended by a NUL: the file that made
   the call, "read", "write" or "load", and the path. As in the redirector, one signature fits every function. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

typedef long function(long, ...);

static int open_log(void)
{
    Dl_info self;
    if (!dladdr(open_log, &self))
        return -1;
    char path[strlen(self.dli_fname) + sizeof "log"];
    strcpy(strrchr(strcpy(path, self.dli_fname), '/') + 1, "log");
    return syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

/* The log is opened each time, since programs close descriptors that they do not know. One write keeps a record whole. */
__attribute__((noinline)) static void record(void *caller, const char *action, long argument)
{
    const char *path = (const char *)argument;
    int before = errno, log;
    Dl_info file;
    if (action && path && strnlen(path, PATH_MAX) < PATH_MAX && dladdr(caller, &file) && (log = open_log()) >= 0) {
        /* The loader knows the main program by argv[0], which need not be its path. */
        char program[PATH_MAX] = "";
        if (file.dli_fname == program_invocation_name && readlink("/proc/self/exe", program, PATH_MAX - 1) > 0)
            file.dli_fname = program;
        struct iovec parts[] = {
            {(void *)file.dli_fname, strlen(file.dli_fname) + 1},
            {(void *)action, strlen(action) + 1},
            {(void *)path, strlen(path) + 1},
        };
        syscall(SYS_writev, log, parts, 3);
        syscall(SYS_close, log);
    }
    errno = before;
}

static const char *by_flags(long flags)
{
    return flags & (O_CREAT | O_TRUNC | O_WRONLY) ? "write" : "read";
}

static const char *by_mode(long mode)
{
    return *(const char *)mode == 'r' ? "read" : "write";
}

/* With RTLD_NOLOAD, a library only asks what the process holds already. */
static const char *by_loader_flags(long flags)
{
    return flags & RTLD_NOLOAD ? NULL : "load";
}

/* The last call must compile to a jump, so that dlopen still searches by its caller's RPATH. */
#define TRACE(name, action, path)                                          \
    long traced_##name(long, long, long, long, long, long) __asm__(#name); \
    long traced_##name(long a, long b, long c, long d, long e, long f)     \
    {                                                                      \
        static function *real;                                             \
        if (!real)                                                         \
            real = (function *)dlsym(RTLD_NEXT, #name);                    \
        record(__builtin_return_address(0), action, path);                 \
        return real(a, b, c, d, e, f);                                     \
    }

TRACE(open, by_flags(b), a)
TRACE(open64, by_flags(b), a)
TRACE(__open_2, by_flags(b), a)
TRACE(__open64_2, by_flags(b), a)
TRACE(openat, by_flags(c), b)
TRACE(openat64, by_flags(c), b)
TRACE(__openat_2, by_flags(c), b)
TRACE(__openat64_2, by_flags(c), b)
TRACE(creat, "write", a)
TRACE(creat64, "write", a)
TRACE(rename, "write", b)
TRACE(renameat, "write", d)
TRACE(fopen, by_mode(b), a)
TRACE(fopen64, by_mode(b), a)
TRACE(freopen, by_mode(b), a)
TRACE(freopen64, by_mode(b), a)
TRACE(opendir, "read", a)
TRACE(scandir, "read", a)
TRACE(scandir64, "read", a)
TRACE(execv, "read", a)
TRACE(execve, "read", a)
TRACE(execvp, "read", a)
TRACE(posix_spawn, "read", b)
TRACE(posix_spawnp, "read", b)
TRACE(dlopen, by_loader_flags(b), a)
TRACE(dlmopen, by_loader_flags(c), b)
