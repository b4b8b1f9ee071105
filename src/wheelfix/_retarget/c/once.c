/* pthread_once for std::call_once, whose function may throw. An older glibc leaves the flag at "running" then, and
   the next call waits for ever. This keeps to glibc's values, since other libraries may pass the same flag to it. */
#include "shim.h"

#include <limits.h>
#include <pthread.h>

enum { FRESH = 0, DONE = 2, WAIT_PRIVATE = 128, WAKE_PRIVATE = 129 };

static __thread pthread_once_t trial;
static __thread int seen_in_trial;

static void watch_trial(void) { seen_in_trial = trial; }

/* The value for "running" counts the forks so far, so that a child does not wait for its parent's threads. */
static int running_value(void)
{
    trial = FRESH;
    pthread_once(&trial, watch_trial);
    return seen_in_trial;
}

struct attempt {
    pthread_once_t *flag;
    int outcome;
};

static void publish(struct attempt *attempt)
{
    __atomic_store_n(attempt->flag, attempt->outcome, __ATOMIC_RELEASE);
    syscall(SYS_futex, attempt->flag, WAKE_PRIVATE, INT_MAX);
}

int wheelfix_pthread_once(pthread_once_t *flag, void (*function)(void))
{
    if (glibc_minor() >= SINCE_pthread_once)
        return pthread_once(flag, function);
    for (int value; !((value = __atomic_load_n(flag, __ATOMIC_ACQUIRE)) & DONE);) {
        int running = running_value(), saved = errno;
        if (value == running) {
            syscall(SYS_futex, flag, WAIT_PRIVATE, running, NULL);
            errno = saved;
        } else if (__atomic_compare_exchange_n(flag, &value, running, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            /* An exception or a cancellation runs the clean-up too. */
            struct attempt attempt __attribute__((cleanup(publish))) = {flag, FRESH};
            function();
            attempt.outcome = DONE;
            break;
        }
    }
    return 0;
}
