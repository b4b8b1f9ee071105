/* Shared by the shim's sources. They must compile against the headers of any glibc from 2.17 on, so they
   declare whatever is newer themselves. Only x86_64 and aarch64 are served: long has 64 bits.
   shim.py defines SINCE_name for each function, as the minor version of the glibc that brought or fixed it. */
#define _GNU_SOURCE
#include <errno.h>
#include <gnu/libc-version.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The running glibc's minor version. This is safe in a signal handler. */
static inline int glibc_minor(void)
{
    static int known;
    int minor = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (minor)
        return minor;
    for (const char *digit = gnu_get_libc_version() + 2; *digit >= '0' && *digit <= '9'; digit++)
        minor = 10 * minor + (*digit - '0');
    __atomic_store_n(&known, minor, __ATOMIC_RELAXED);
    return minor;
}

/* Begins the stand-in for NAME, and declares native_NAME, which is null where nothing defines NAME. The loader fills
   that in, so unlike dlsym it takes no lock, and a function that is safe in a signal handler stays so. */
#define SHIM(type, name, ...)                                                     \
    extern type native_##name(__VA_ARGS__) __asm__(#name) __attribute__((weak)); \
    type wheelfix_##name(__VA_ARGS__)

/* Where glibc is too old to have NAME, a function of that name is some other library's, and may do anything. */
#define PREFER_NATIVE(name, ...)                        \
    if (native_##name && glibc_minor() >= SINCE_##name) \
    return native_##name(__VA_ARGS__)

#ifdef __x86_64__
#define BY_ARCH(x86_64, aarch64) x86_64
#else
#define BY_ARCH(x86_64, aarch64) aarch64
#endif

#define FIRST_VERSION BY_ARCH("GLIBC_2.2.5", "GLIBC_2.17")

/* _Float128, by the names that older compilers know too. */
typedef BY_ARCH(__float128, long double) binary128;

static inline int fail(int code)
{
    errno = code;
    return -1;
}

/* A system call that is a cancellation point, made as old glibc makes one. It needs <pthread.h>. */
#define CANCELLABLE(...)                                           \
    ({                                                             \
        int type;                                                  \
        pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type); \
        long outcome = syscall(__VA_ARGS__);                       \
        pthread_setcanceltype(type, &type);                        \
        outcome;                                                   \
    })
