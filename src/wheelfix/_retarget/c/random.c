/* Random bytes. They all come from the kernel, so there is no state to lose over a fork. */
#include "shim.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>

enum { GETRANDOM = BY_ARCH(318, 278) };

SHIM(ssize_t, getrandom, void *buffer, size_t size, unsigned flags)
{
    PREFER_NATIVE(getrandom, buffer, size, flags);
    return CANCELLABLE(GETRANDOM, buffer, size, flags);
}

/* Fill the buffer through SYS_getrandom, or from a descriptor if there is one. Neither is a cancellation point. */
static int fill(int fd, char *buffer, size_t size)
{
    while (size) {
        long done = fd < 0 ? syscall(GETRANDOM, buffer, size, 0) : syscall(SYS_read, fd, buffer, size);
        if (done < 0 && errno == EINTR)
            continue;
        if (done <= 0)
            return done ? -1 : fail(EIO);
        buffer += done;
        size -= done;
    }
    return 0;
}

SHIM(int, getentropy, void *buffer, size_t size)
{
    PREFER_NATIVE(getentropy, buffer, size);
    return size > 256 ? fail(EIO) : fill(-1, buffer, size);
}

static int open_device(const char *path)
{
    return TEMP_FAILURE_RETRY(syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOCTTY));
}

/* For Linux before 3.17. /dev/urandom answers even before it is seeded, which it is once /dev/random is readable. */
static int fill_from_device(void *buffer, size_t size)
{
    static int seeded;
    if (!__atomic_load_n(&seeded, __ATOMIC_RELAXED)) {
        struct pollfd pool = {open_device("/dev/random"), POLLIN, 0};
        if (pool.fd < 0 || TEMP_FAILURE_RETRY(syscall(SYS_ppoll, &pool, 1L, NULL, NULL, 0L)) < 0)
            return -1;
        syscall(SYS_close, pool.fd);
        __atomic_store_n(&seeded, 1, __ATOMIC_RELAXED);
    }
    int fd = open_device("/dev/urandom");
    if (fd < 0 || fill(fd, buffer, size))
        return -1;
    return syscall(SYS_close, fd);
}

static void fill_or_abort(void *buffer, size_t size)
{
    static const char message[] = "arc4random: the kernel gives no random bytes\n";
    int saved = errno;
    if (fill(-1, buffer, size) && (errno != ENOSYS || fill_from_device(buffer, size))) {
        syscall(SYS_write, STDERR_FILENO, message, sizeof message - 1);
        abort();
    }
    errno = saved;
}

SHIM(void, arc4random_buf, void *buffer, size_t size)
{
    PREFER_NATIVE(arc4random_buf, buffer, size);
    fill_or_abort(buffer, size);
}

SHIM(uint32_t, arc4random, void)
{
    PREFER_NATIVE(arc4random);
    uint32_t value;
    fill_or_abort(&value, sizeof value);
    return value;
}

SHIM(uint32_t, arc4random_uniform, uint32_t bound)
{
    PREFER_NATIVE(arc4random_uniform, bound);
    if (bound < 2)
        return 0;
    /* Without the lowest 2**32 % bound values, every remainder is equally likely. */
    uint32_t value;
    do
        fill_or_abort(&value, sizeof value);
    while (value < -bound % bound);
    return value % bound;
}
