/* Integers. C23's strtol family differs from the old one in reading a 0b prefix in bases 0 and 2. */
#include "shim.h"

#include <ctype.h>
#include <limits.h>
#include <locale.h>
#include <wchar.h>
#include <wctype.h>

/* New headers would turn the plain names into the very functions that are defined here. */
#define OLD(name, type)                                                          \
    extern unsigned long old_##name(const type *, type **, int) __asm__(#name); \
    extern unsigned long old_##name##_l(const type *, type **, int, locale_t) __asm__(#name "_l");

/* A null locale stands for the current one. */
#define READER(prefix, type, is_space)                                                                         \
    OLD(prefix##tol, type)                                                                                     \
    OLD(prefix##toul, type)                                                                                    \
    static unsigned long prefix##_read(const type *text, type **end, int base, locale_t locale, int is_signed) \
    {                                                                                                          \
        const type *at = text;                                                                                 \
        while (is_space)                                                                                       \
            at++;                                                                                              \
        int negative = *at == '-';                                                                             \
        at += negative || *at == '+';                                                                          \
        if ((base == 0 || base == 2) && at[0] == '0' && (at[1] | 32) == 'b' && (at[2] | 1) == '1') {           \
            int saved = errno;                                                                                 \
            errno = 0;                                                                                         \
            unsigned long size = old_##prefix##toul(at + 2, end, 2);                                           \
            return with_sign(size, negative, is_signed, saved);                                                \
        }                                                                                                      \
        if (locale)                                                                                            \
            return (is_signed ? old_##prefix##tol_l : old_##prefix##toul_l)(text, end, base, locale);          \
        return (is_signed ? old_##prefix##tol : old_##prefix##toul)(text, end, base);                          \
    }

static unsigned long with_sign(unsigned long size, int negative, int is_signed, int saved_errno)
{
    unsigned long most = is_signed ? (unsigned long)LONG_MAX + negative : ULONG_MAX;
    if (errno == ERANGE || size > most) {
        errno = ERANGE;
        return most;
    }
    errno = saved_errno;
    return negative ? -size : size;
}

READER(str, char, locale ? isspace_l((unsigned char)*at, locale) : isspace((unsigned char)*at))
READER(wcs, wchar_t, locale ? iswspace_l(*at, locale) : iswspace(*at))

#define PLAIN(prefix, name, type, is_signed)                                              \
    SHIM(unsigned long, __isoc23_##prefix##name, const type *text, type **end, int base) \
    {                                                                                     \
        PREFER_NATIVE(__isoc23_##prefix##name, text, end, base);                          \
        return prefix##_read(text, end, base, NULL, is_signed);                           \
    }

#define LOCALISED(prefix, name, type, is_signed)                                                              \
    PLAIN(prefix, name, type, is_signed)                                                                      \
    SHIM(unsigned long, __isoc23_##prefix##name##_l, const type *text, type **end, int base, locale_t locale) \
    {                                                                                                         \
        PREFER_NATIVE(__isoc23_##prefix##name##_l, text, end, base, locale);                                  \
        return prefix##_read(text, end, base, locale, is_signed);                                             \
    }

#define FAMILY(prefix, type)          \
    LOCALISED(prefix, tol, type, 1)   \
    LOCALISED(prefix, toll, type, 1)  \
    LOCALISED(prefix, toul, type, 0)  \
    LOCALISED(prefix, toull, type, 0) \
    PLAIN(prefix, toimax, type, 1)    \
    PLAIN(prefix, toumax, type, 0)

FAMILY(str, char)
FAMILY(wcs, wchar_t)

/* C2Y's absolute values, which hold that of the most negative number too. */
#define MAGNITUDE(name, type) \
    unsigned type wheelfix_##name(type x) { return x < 0 ? -(unsigned type)x : (unsigned type)x; }

MAGNITUDE(uabs, int)
MAGNITUDE(ulabs, long)
MAGNITUDE(ullabs, long)
MAGNITUDE(uimaxabs, long)
MAGNITUDE(umaxabs, long)
