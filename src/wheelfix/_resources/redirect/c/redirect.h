/* The redirector: wrappers of the functions that take a path, which lead it to the wheel's copy of the file.

   wheelfix writes one source file. It includes this header and the parts that a wheel needs, and then has a line for
   each wrapper, such as

       WRAP(wheelfix_1a2b_0_open, "wheelfix_real_0", call_with_path, 0, OPEN_FLAGS)

   Each wheelfix_real_N is bound to the very symbol and version that the wheel imported, so the redirector needs no
   newer C library than the wheel did. The parts themselves call only functions that glibc 2.5 has in libc itself.

   Every processor that has a wheel tag passes an integer or a pointer as it passes a long, and a 64-bit integer on a
   32-bit one as two. So a wrapper hands on six longs, whatever the function takes. */
#define _GNU_SOURCE
/* Some compilers for 32-bit processors set these. They would swap the parts' own imports for newer ones. */
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
/* A function that is compiled once, and only if a wrapper of this wheel leads to it. */
#define SHARED static __attribute__((unused, noinline))

/* It is variadic because open is, which matters to its caller on x86_64 and POWER. */
typedef long function(long, ...);
#define AS_FUNCTION(name) ((function *)(void (*)(void))(name))

/* `call` takes the real function, the arguments, which of them is the path, and a `detail` of its own choice. */
#define WRAP(name, symbol, call, position, detail) \
    extern function real_##name __asm__(symbol);   \
    WRAPPER(name, real_##name, call, position, detail)

#define WRAPPER(name, real, call, position, detail)                    \
    EXPORTED long name(long a, long b, long c, long d, long e, long f) \
    {                                                                  \
        long arguments[] = {a, b, c, d, e, f};                         \
        return call(real, arguments, position, detail);                \
    }

SHARED long pass_on(function *real, const long *arguments)
{
    return real(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
}

/* Copy the start of a string, and return the copy's end. memcpy would need glibc 2.14 on x86_64. */
SHARED char *copy_start(char *out, const char *text, size_t length)
{
    *(out = stpncpy(out, text, length)) = 0;
    return out;
}

/* `out` needs room for both strings and two bytes. */
SHARED char *join(char *out, const char *folder, const char *name)
{
    stpcpy(stpcpy(stpcpy(out, folder), "/"), name);
    return out;
}

SHARED size_t length_without_last_slashes(const char *path)
{
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    return length;
}

/* If `path` is the folder or lies under it, return the rest of it. */
SHARED const char *rest_after(const char *path, const char *folder, size_t length)
{
    return strncmp(path, folder, length) || (path[length] && path[length] != '/') ? NULL : path + length;
}
