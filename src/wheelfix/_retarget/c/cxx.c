/* Small functions that GCC 9 to 14 call in ordinary C++, written in C on what an older libstdc++ has. */
#include "shim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern void terminate(void) __asm__("_ZSt9terminatev") __attribute__((noreturn));
extern void *__cxa_begin_catch(void *);
extern void __cxa_free_exception(void *);

/* What libstdc++ keeps before a thrown object: a count, then the Itanium ABI's __cxa_exception. The old copy
   constructor and destructor of std::exception_ptr cannot serve: a file built at -O0 exports its own, which call
   the two functions below. */
struct thrown {
    int references;
    _Alignas(16) void *type;
    void (*destructor)(void *);
    char rest[96];
};
_Static_assert(sizeof(struct thrown) == 128, "__cxa_refcounted_exception");

SHIM(void, _ZNSt15__exception_ptr13exception_ptr9_M_addrefEv, struct thrown **self)
{
    PREFER_NATIVE(_ZNSt15__exception_ptr13exception_ptr9_M_addrefEv, self);
    if (*self)
        __atomic_add_fetch(&(*self)[-1].references, 1, __ATOMIC_ACQ_REL);
}

SHIM(void, _ZNSt15__exception_ptr13exception_ptr10_M_releaseEv, struct thrown **self)
{
    PREFER_NATIVE(_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv, self);
    struct thrown *object = *self;
    if (!object || __atomic_sub_fetch(&object[-1].references, 1, __ATOMIC_ACQ_REL))
        return;
    if (object[-1].destructor)
        object[-1].destructor(object);
    __cxa_free_exception(object);
    *self = NULL;
}

/* std::_Sp_make_shared_tag::_S_eq. A std::type_info is a virtual table and a name. */
_Bool wheelfix__ZNSt19_Sp_make_shared_tag5_S_eqERKSt9type_info(const char *const *type)
{
    return strcmp(type[1], "St19_Sp_make_shared_tag") == 0;
}

/* std::__glibcxx_assert_fail */
void wheelfix__ZSt21__glibcxx_assert_failPKciS0_S0_(const char *file, int line, const char *function, const char *claim)
{
    if (file && function && claim)
        fprintf(stderr, "%s:%d: %s: Assertion '%s' failed.\n", file, line, function, claim);
    abort();
}

/* An exception has reached a noexcept function. Catching it first lets the terminate handler name it. */
void wheelfix___cxa_call_terminate(void *exception)
{
    if (exception)
        __cxa_begin_catch(exception);
    terminate();
}

/* std::random_device::entropy(). Before GCC 8 it was always 0, which the standard allows. */
SHIM(double, _ZNKSt13random_device13_M_getentropyEv, const void *self)
{
    PREFER_NATIVE(_ZNKSt13random_device13_M_getentropyEv, self);
    return 0;
}
