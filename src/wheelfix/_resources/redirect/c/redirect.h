/* The redirector: wrappers of the functions that take a path, which lead it to the wheel's copy of the file.

   wheelfix writes one line for each wrapper that a wheel needs, such as

       WRAP(wheelfix_1a2b_open_0, "wheelfix_real_0", 0, OPEN_FLAGS)

   and afterwards binds each wheelfix_real_N to the very symbol and version that the wheel imported. So the
   redirector needs no newer C library than the wheel did.

   Only x86_64 and aarch64 are served. Both pass up to six integers or pointers in registers and return one, whatever
   their types, so one signature fits every function. */
#define _GNU_SOURCE
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

typedef long function(long, ...);

/* How a call shows that it would write. All but the first two look at the argument after the path. */
enum writes { NEVER, ALWAYS, OPEN_FLAGS, ACCESS_MODE, STDIO_MODE, STREAM_MODE };

/* table.c. None of these takes a lock, allocates or changes errno, so they are safe in signal handlers and after fork. */

enum use { FILES, LIBRARIES };
enum place { UNCHANGED, IN_WHEEL, ON_SYSTEM };

/* The size of buffer that `redirect` needs for this path, or 0 where the path cannot be redirected. */
size_t room_for(const char *path, enum use use);

/* Unless the result is UNCHANGED, `buffer` holds the path that stands for `path`. */
enum place redirect(const char *path, enum use use, char *buffer);

/* wrappers.c */

long call_with_path(function *real, long *arguments, int position, enum writes writes);
long call_with_string(function *real, long *arguments, int position, enum writes writes);
long call_glob(function *real, long *arguments, int position, enum writes writes);
long call_loader(function *real, long first, long second, long third, int position);
int is_shipped_library(const char *path);
long statx_by_system_call(long folder, ...);

#define WRAPPER(name, call, real, position, writes)                    \
    EXPORTED long name(long a, long b, long c, long d, long e, long f) \
    {                                                                  \
        long arguments[] = {a, b, c, d, e, f};                         \
        return call(real, arguments, position, writes);                \
    }

/* The argument at `position` is a C string. */
#define WRAP(name, symbol, position, writes)     \
    extern function real_##name __asm__(symbol); \
    WRAPPER(name, call_with_path, real_##name, position, writes)

/* It is a reference to a std::string. */
#define WRAP_STRING(name, symbol, position, writes) \
    extern function real_##name __asm__(symbol);    \
    WRAPPER(name, call_with_string, real_##name, position, writes)

#define WRAP_GLOB(name, symbol, position, writes) \
    extern function real_##name __asm__(symbol);  \
    WRAPPER(name, call_glob, real_##name, position, writes)

/* Rust imports statx weakly, and makes the system call where it is null. A wrapper is never null, so it must do that. */
#define WRAP_WEAK_STATX(name, symbol, position, writes)                \
    extern function real_##name __asm__(symbol) __attribute__((weak)); \
    WRAPPER(name, call_with_path, real_##name ? real_##name : statx_by_system_call, position, writes)

/* dlopen searches by the RPATH of the file that holds its return address, and takes $ORIGIN from it. So the last
   call must compile to a jump, and this function must have no local whose address is taken. */
#define WRAP_LOADER(name, symbol, position, writes)             \
    extern function real_##name __asm__(symbol);                \
    EXPORTED long name(long a, long b, long c)                  \
    {                                                           \
        if (is_shipped_library((const char *)(position ? b : a))) \
            return call_loader(real_##name, a, b, c, position); \
        return real_##name(a, b, c);                            \
    }
