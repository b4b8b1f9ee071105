/* The newer floating-point functions that compilers and Fortran's runtime call. */
#include "shim.h"

#include <fenv.h>
#include <math.h>
#include <string.h>

/* Whether a number with these fields is a NaN whose quiet bit, the top bit of the fraction, is clear. */
static int is_signalling(const void *number, int exponent_bits, int fraction_bits, int integer_bits)
{
    unsigned __int128 bits = 0, one = 1;
    memcpy(&bits, number, (1 + exponent_bits + integer_bits + fraction_bits) / 8);
    unsigned __int128 fraction = bits & ((one << fraction_bits) - 1), all = (one << exponent_bits) - 1;
    unsigned __int128 exponent = bits >> (fraction_bits + integer_bits) & all;
    /* x87 treats a number that lacks its explicit integer bit as it treats a signalling NaN. */
    if (integer_bits && exponent && !(bits >> fraction_bits & 1))
        return 1;
    return exponent == all && fraction && !(fraction >> (fraction_bits - 1));
}

#define SIGNALLING(name, type, ...)              \
    SHIM(int, name, type x)                      \
    {                                            \
        PREFER_NATIVE(name, x);                  \
        return is_signalling(&x, __VA_ARGS__);   \
    }

SIGNALLING(__issignalingf, float, 8, 23, 0)
SIGNALLING(__issignaling, double, 11, 52, 0)
SIGNALLING(__issignalingl, long double, 15, BY_ARCH(63, 112), BY_ARCH(1, 0))
#ifdef __x86_64__
SIGNALLING(__issignalingf128, __float128, 15, 112, 0)
#endif

/* Unlike nextafter, these neither set errno nor raise overflow or underflow. */
#define STEP(name, suffix, type, toward)                  \
    SHIM(type, name, type x)                              \
    {                                                     \
        PREFER_NATIVE(name, x);                           \
        if (__builtin_isnan(x))                           \
            return x + x;                                 \
        fenv_t environment;                               \
        int saved = errno;                                \
        feholdexcept(&environment);                       \
        volatile type next = nextafter##suffix(x, toward); \
        fesetenv(&environment);                           \
        errno = saved;                                    \
        return next;                                      \
    }

/* `wins` says whether x is chosen over a different y, and `tie` which of two zeros is. */
#define CHOICE(name, type, wins, tie, if_nan)                \
    SHIM(type, name, type x, type y)                         \
    {                                                        \
        PREFER_NATIVE(name, x, y);                           \
        if (__builtin_isunordered(x, y))                     \
            return if_nan;                                   \
        return (x == y ? tie : wins) ? x : y;                \
    }

#define THE_NUMBER (__builtin_isnan(x) && __builtin_isnan(y) ? x + y : __builtin_isnan(x) ? y : x)

#define FAMILY(suffix, type)                                                   \
    STEP(nextup##suffix, suffix, type, INFINITY)                               \
    STEP(nextdown##suffix, suffix, type, -INFINITY)                            \
    CHOICE(fmaximum##suffix, type, x > y, !signbit(x), x + y)                  \
    CHOICE(fminimum##suffix, type, x < y, !!signbit(x), x + y)                 \
    CHOICE(fmaximum_num##suffix, type, x > y, !signbit(x), THE_NUMBER)         \
    CHOICE(fminimum_num##suffix, type, x < y, !!signbit(x), THE_NUMBER)        \
    SHIM(type, roundeven##suffix, type x)                                      \
    {                                                                          \
        PREFER_NATIVE(roundeven##suffix, x);                                   \
        if (__builtin_isnan(x))                                                \
            return x + x;                                                      \
        fenv_t environment;                                                    \
        feholdexcept(&environment);                                            \
        fesetround(FE_TONEAREST);                                              \
        volatile type rounded = rint##suffix(x);                               \
        fesetenv(&environment);                                                \
        return rounded;                                                        \
    }

FAMILY(f, float)
FAMILY(, double)
FAMILY(l, long double)
