/* Waits with a deadline on a chosen clock, built on those that know one clock only. */
#include "shim.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <time.h>

#define BILLION 1000000000L

static int is_valid(clockid_t clock, const struct timespec *deadline)
{
    int known = clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC;
    return known && deadline->tv_nsec >= 0 && deadline->tv_nsec < BILLION;
}

static __int128 nanoseconds(const struct timespec *time)
{
    return (__int128)time->tv_sec * BILLION + time->tv_nsec;
}

/* Nanoseconds until the deadline. "Never" is often spelled as the largest time, so it is cut to a century. */
static int64_t left(clockid_t clock, const struct timespec *deadline)
{
    const int64_t century = 100L * 365 * 86400 * BILLION;
    struct timespec now;
    clock_gettime(clock, &now);
    __int128 span = nanoseconds(deadline) - nanoseconds(&now);
    return span < 0 ? 0 : span > century ? century : span;
}

/* The same moment on another clock. */
static struct timespec convert(clockid_t from, const struct timespec *deadline, clockid_t to)
{
    if (from == to)
        return *deadline;
    int64_t span = left(from, deadline);
    struct timespec now;
    clock_gettime(to, &now);
    span += now.tv_nsec;
    return (struct timespec){now.tv_sec + span / BILLION, span % BILLION};
}

/* A condition variable keeps its clock in a private bit, which moved in glibc 2.25. Two new ones show where. */
static clockid_t clock_of(const pthread_cond_t *condition)
{
    union {
        pthread_cond_t condition;
        unsigned char bytes[sizeof(pthread_cond_t)];
    } plain, monotonic;
    pthread_condattr_t attributes;
    memset(&plain, 0, sizeof plain);
    memset(&monotonic, 0, sizeof monotonic);
    pthread_condattr_init(&attributes);
    pthread_cond_init(&plain.condition, &attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&monotonic.condition, &attributes);
    for (size_t i = 0; i < sizeof plain; i++)
        if (((const volatile unsigned char *)condition)[i] & (plain.bytes[i] ^ monotonic.bytes[i]))
            return CLOCK_MONOTONIC;
    return CLOCK_REALTIME;
}

SHIM(int, pthread_cond_clockwait, pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
     const struct timespec *deadline)
{
    PREFER_NATIVE(pthread_cond_clockwait, condition, mutex, clock, deadline);
    if (!is_valid(clock, deadline))
        return EINVAL;
    struct timespec limit = convert(clock, deadline, clock_of(condition));
    int result = pthread_cond_timedwait(condition, mutex, &limit);
    /* If the time of day jumped ahead, this is a spurious wake-up. Waiting again here could lose a signal. */
    return result == ETIMEDOUT && left(clock, deadline) ? 0 : result;
}

/* `attempt` waits until `limit`, a time of day, and gives an error number. Whether a bad deadline counts when
   there is no need to wait differs among these functions, so the attempt is left to judge it. */
#define UNTIL_DEADLINE(attempt)                                                                                \
    ({                                                                                                         \
        int outcome = EINVAL;                                                                                  \
        if (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC)                                               \
            do {                                                                                               \
                struct timespec limit = is_valid(clock, deadline) ? convert(clock, deadline, CLOCK_REALTIME) \
                                                                  : *deadline;                                 \
                outcome = attempt;                                                                             \
            } while (outcome == ETIMEDOUT && is_valid(clock, deadline) && left(clock, deadline));              \
        outcome;                                                                                               \
    })

SHIM(int, pthread_mutex_clocklock, pthread_mutex_t *mutex, clockid_t clock, const struct timespec *deadline)
{
    PREFER_NATIVE(pthread_mutex_clocklock, mutex, clock, deadline);
    return UNTIL_DEADLINE(pthread_mutex_timedlock(mutex, &limit));
}

SHIM(int, pthread_rwlock_clockrdlock, pthread_rwlock_t *lock, clockid_t clock, const struct timespec *deadline)
{
    PREFER_NATIVE(pthread_rwlock_clockrdlock, lock, clock, deadline);
    return is_valid(clock, deadline) ? UNTIL_DEADLINE(pthread_rwlock_timedrdlock(lock, &limit)) : EINVAL;
}

SHIM(int, pthread_rwlock_clockwrlock, pthread_rwlock_t *lock, clockid_t clock, const struct timespec *deadline)
{
    PREFER_NATIVE(pthread_rwlock_clockwrlock, lock, clock, deadline);
    return is_valid(clock, deadline) ? UNTIL_DEADLINE(pthread_rwlock_timedwrlock(lock, &limit)) : EINVAL;
}

SHIM(int, pthread_clockjoin_np, pthread_t thread, void **value, clockid_t clock, const struct timespec *deadline)
{
    PREFER_NATIVE(pthread_clockjoin_np, thread, value, clock, deadline);
    if (!deadline)
        return pthread_join(thread, value);
    return UNTIL_DEADLINE(pthread_timedjoin_np(thread, value, &limit));
}

SHIM(int, sem_clockwait, sem_t *semaphore, clockid_t clock, const struct timespec *deadline)
{
    PREFER_NATIVE(sem_clockwait, semaphore, clock, deadline);
    int code = is_valid(clock, deadline) ? UNTIL_DEADLINE(sem_timedwait(semaphore, &limit) ? errno : 0) : EINVAL;
    return code ? fail(code) : 0;
}

SHIM(int, timespec_getres, struct timespec *resolution, int base)
{
    PREFER_NATIVE(timespec_getres, resolution, base);
    return base == TIME_UTC && clock_getres(CLOCK_REALTIME, resolution) == 0 ? base : 0;
}
