/* Small functions that GCC 9 to 14 call in ordinary C++, written in C on what an older libstdc++ has. */
#include "shim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern void copy_exception_ptr(void **, void *const *) __asm__("_ZNSt15__exception_ptr13exception_ptrC1ERKS0_");
extern void destroy_exception_ptr(void **) __asm__("_ZNSt15__exception_ptr13exception_ptrD1Ev");
extern void reserve_string(void *, size_t) __asm__("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE7reserveEm");
extern void terminate(void) __asm__("_ZSt9terminatev") __attribute__((noreturn));
extern void *__cxa_begin_catch(void *);

/* std::exception_ptr::_M_addref: a copy that is never destroyed holds the reference. */
void wheelfix__ZNSt15__exception_ptr13exception_ptr9_M_addrefEv(void **self)
{
    void *copy;
    copy_exception_ptr(&copy, self);
}

/* std::exception_ptr::_M_release */
void wheelfix__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv(void **self)
{
    destroy_exception_ptr(self);
}

/* std::string::reserve(), which shrinks. A libstdc++ that lacks it shrinks on reserve(0). */
SHIM(void, _ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE7reserveEv, void *self)
{
    PREFER_NATIVE(_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE7reserveEv, self);
    reserve_string(self, 0);
}

/* std::string::_M_replace_cold: within one buffer, replace `old` characters at `place` by `new` ones from `source`.
   `tail` characters follow the old ones, and some of the source may be among them. */
void wheelfix__ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm(
    void *self, char *place, size_t old, const char *source, size_t new, size_t tail)
{
    (void)self;
    if (new <= old) {
        memmove(place, source, new);
        memmove(place + new, place + old, tail);
        return;
    }
    memmove(place + new, place + old, tail);
    size_t unmoved = source < place + old ? (size_t)(place + old - source) : 0;
    unmoved = unmoved < new ? unmoved : new;
    memmove(place, source, unmoved);
    memmove(place + unmoved, source + unmoved + (new - old), new - unmoved);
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
