/* C11's <threads.h> on POSIX threads, with glibc's layouts and values. None prefers a native function: where glibc
   has none, the name may belong to a library such as TinyCThread, whose types differ. */
#include "shim.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

enum { SUCCESS, BUSY, ERROR, NO_MEMORY, TIMED_OUT };
enum { RECURSIVE = 1, TIMED = 2 };

static int translate(int code)
{
    return !code ? SUCCESS : code == EBUSY ? BUSY : code == ENOMEM ? NO_MEMORY : code == ETIMEDOUT ? TIMED_OUT : ERROR;
}

struct start {
    int (*function)(void *);
    void *argument;
};

static void *run(void *allocated)
{
    struct start start = *(struct start *)allocated;
    free(allocated);
    return (void *)(intptr_t)start.function(start.argument);
}

int wheelfix_thrd_create(pthread_t *thread, int (*function)(void *), void *argument)
{
    struct start *start = malloc(sizeof *start);
    if (!start)
        return NO_MEMORY;
    *start = (struct start){function, argument};
    int code = pthread_create(thread, NULL, run, start);
    if (code)
        free(start);
    return translate(code);
}

int wheelfix_thrd_join(pthread_t thread, int *result)
{
    void *value;
    int code = pthread_join(thread, &value);
    if (result && !code)
        *result = (intptr_t)value;
    return translate(code);
}

int wheelfix_thrd_sleep(const struct timespec *span, struct timespec *rest)
{
    int code = clock_nanosleep(CLOCK_REALTIME, 0, span, rest);
    return !code ? 0 : code == EINTR ? -1 : -2;
}

int wheelfix_mtx_init(pthread_mutex_t *mutex, int kind)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    if ((kind & ~TIMED) == RECURSIVE)
        pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    return translate(pthread_mutex_init(mutex, &attributes));
}

int wheelfix_mtx_timedlock(pthread_mutex_t *mutex, const struct timespec *deadline)
{
    return translate(pthread_mutex_timedlock(mutex, deadline));
}

int wheelfix_cnd_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline)
{
    return translate(pthread_cond_timedwait(condition, mutex, deadline));
}

int wheelfix_cnd_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    return translate(pthread_cond_wait(condition, mutex));
}

int wheelfix_tss_create(pthread_key_t *key, void (*destructor)(void *))
{
    return translate(pthread_key_create(key, destructor));
}

pthread_t wheelfix_thrd_current(void) { return pthread_self(); }
int wheelfix_thrd_detach(pthread_t thread) { return translate(pthread_detach(thread)); }
int wheelfix_thrd_equal(pthread_t one, pthread_t other) { return one == other; }
void wheelfix_thrd_exit(int result) { pthread_exit((void *)(intptr_t)result); }
void wheelfix_thrd_yield(void) { sched_yield(); }
void wheelfix_call_once(pthread_once_t *flag, void (*function)(void)) { pthread_once(flag, function); }
int wheelfix_mtx_lock(pthread_mutex_t *mutex) { return translate(pthread_mutex_lock(mutex)); }
int wheelfix_mtx_trylock(pthread_mutex_t *mutex) { return translate(pthread_mutex_trylock(mutex)); }
int wheelfix_mtx_unlock(pthread_mutex_t *mutex) { return translate(pthread_mutex_unlock(mutex)); }
void wheelfix_mtx_destroy(pthread_mutex_t *mutex) { pthread_mutex_destroy(mutex); }
int wheelfix_cnd_init(pthread_cond_t *condition) { return translate(pthread_cond_init(condition, NULL)); }
int wheelfix_cnd_signal(pthread_cond_t *condition) { return translate(pthread_cond_signal(condition)); }
int wheelfix_cnd_broadcast(pthread_cond_t *condition) { return translate(pthread_cond_broadcast(condition)); }
void wheelfix_cnd_destroy(pthread_cond_t *condition) { pthread_cond_destroy(condition); }
void *wheelfix_tss_get(pthread_key_t key) { return pthread_getspecific(key); }
int wheelfix_tss_set(pthread_key_t key, void *value) { return translate(pthread_setspecific(key, value)); }
void wheelfix_tss_delete(pthread_key_t key) { pthread_key_delete(key); }
