/* The destructors of thread_local objects. */
#include "shim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

extern int __cxa_atexit(void (*)(void *), void *, void *);

struct destructor {
    void (*function)(void *);
    void *object;
    struct destructor *earlier;
};

static __thread struct destructor *latest;
static pthread_key_t key;

/* A destructor may construct another thread_local, so the list is read afresh each time. */
static void destroy_all(void *unused)
{
    (void)unused;
    while (latest) {
        struct destructor next = *latest;
        free(latest);
        latest = next.earlier;
        next.function(next.object);
    }
}

static void start(void)
{
    /* A thread that calls exit() runs no key destructors. */
    if (pthread_key_create(&key, destroy_all) || __cxa_atexit(destroy_all, NULL, NULL))
        abort();
}

/* The destructor's code must still be there when the thread ends. */
static void pin(void *library)
{
    static void *last;
    Dl_info info;
    if (__atomic_exchange_n(&last, library, __ATOMIC_RELAXED) == library || !dladdr(library, &info))
        return;
    /* This fails for the program itself, which is never unloaded anyway. */
    if (!dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
}

SHIM(int, __cxa_thread_atexit_impl, void (*function)(void *), void *object, void *library)
{
    PREFER_NATIVE(__cxa_thread_atexit_impl, function, object, library);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved = errno;
    pthread_once(&once, start);
    pin(library);
    struct destructor *entry = malloc(sizeof *entry);
    if (!entry || pthread_setspecific(key, entry))
        abort();
    *entry = (struct destructor){function, object, latest};
    latest = entry;
    /* Handlers run last in, first out, so this one precedes the destructors of all statics that exist by now. */
    if (syscall(SYS_gettid) == getpid())
        __cxa_atexit(destroy_all, NULL, NULL);
    errno = saved;
    return 0;
}
