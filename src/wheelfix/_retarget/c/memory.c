/* Memory and bounded strings. */
#include "shim.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>

extern void __chk_fail(void) __attribute__((noreturn));

/* "There may be other threads" is always a true answer. It costs the atomic operations that the flag would spare. */
char wheelfix___libc_single_threaded = 0;

static void *wipe(void *start, int byte, size_t size)
{
    memset(start, byte, size);
    __asm__ volatile("" : : "r"(start) : "memory");
    return start;
}

SHIM(void, explicit_bzero, void *start, size_t size)
{
    PREFER_NATIVE(explicit_bzero, start, size);
    wipe(start, 0, size);
}

SHIM(void, __explicit_bzero_chk, void *start, size_t size, size_t room)
{
    PREFER_NATIVE(__explicit_bzero_chk, start, size, room);
    if (size > room)
        __chk_fail();
    wipe(start, 0, size);
}

SHIM(void *, memset_explicit, void *start, int byte, size_t size)
{
    PREFER_NATIVE(memset_explicit, start, byte, size);
    return wipe(start, byte, size);
}

SHIM(void *, __memset_explicit_chk, void *start, int byte, size_t size, size_t room)
{
    PREFER_NATIVE(__memset_explicit_chk, start, byte, size, room);
    if (size > room)
        __chk_fail();
    return wipe(start, byte, size);
}

size_t wheelfix_memalignment(const void *start) { return (size_t)start & -(size_t)start; }

SHIM(void *, reallocarray, void *old, size_t count, size_t size)
{
    PREFER_NATIVE(reallocarray, old, count, size);
    if (size && count > SIZE_MAX / size) {
        errno = ENOMEM;
        return NULL;
    }
    return realloc(old, count * size);
}

/* struct mallinfo and struct mallinfo2 have the same ten fields. */
struct narrow {
    unsigned field[10];
};
struct wide {
    size_t field[10];
};
extern struct narrow old_mallinfo(void) __asm__("mallinfo");

SHIM(struct wide, mallinfo2, void)
{
    PREFER_NATIVE(mallinfo2);
    struct narrow old = old_mallinfo();
    struct wide counts;
    for (int i = 0; i < 10; i++)
        counts.field[i] = old.field[i];
    return counts;
}

#define CHECKED(name, type, work)                                              \
    SHIM(size_t, name, type *to, const type *from, size_t size)                \
    {                                                                          \
        PREFER_NATIVE(name, to, from, size);                                   \
        return work(to, from, size);                                           \
    }                                                                          \
    SHIM(size_t, __##name##_chk, type *to, const type *from, size_t size, size_t room) \
    {                                                                          \
        PREFER_NATIVE(__##name##_chk, to, from, size, room);                   \
        if (size > room)                                                       \
            __chk_fail();                                                      \
        return work(to, from, size);                                           \
    }

#define BOUNDED(prefix, type)                                            \
    static size_t prefix##_copy(type *to, const type *from, size_t size) \
    {                                                                    \
        size_t length = prefix##len(from);                               \
        if (size) {                                                      \
            size_t kept = length < size ? length : size - 1;             \
            memcpy(to, from, kept * sizeof(type));                       \
            to[kept] = 0;                                                \
        }                                                                \
        return length;                                                   \
    }                                                                    \
    static size_t prefix##_join(type *to, const type *from, size_t size) \
    {                                                                    \
        size_t used = size ? prefix##nlen(to, size) : 0;                 \
        return used + prefix##_copy(to + used, from, size - used);       \
    }                                                                    \
    CHECKED(prefix##lcpy, type, prefix##_copy)                           \
    CHECKED(prefix##lcat, type, prefix##_join)

BOUNDED(str, char)
BOUNDED(wcs, wchar_t)
