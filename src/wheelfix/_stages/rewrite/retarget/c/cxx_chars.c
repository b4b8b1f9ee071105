/* std::to_chars for floating point, on printf. Every value is passed on as a long double, which holds it exactly. */
#include "shim.h"

#include <fenv.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* std::to_chars_result and std::chars_format. */
struct result {
    char *end;
    int error;
};
enum format { PLAIN, SCIENTIFIC, FIXED, GENERAL, HEX };
enum type { FLOAT, DOUBLE, LONG_DOUBLE };
enum { SHORTEST = -1 };

static long double parse(const char *text, enum type type)
{
    return type == FLOAT ? strtof(text, NULL) : type == DOUBLE ? strtod(text, NULL) : strtold(text, NULL);
}

/* The fewest digits that read back as the value, which is finite and not negative, in the form of %e. */
static void shortest(char text[64], long double value, enum type type)
{
    for (int precision = 0;; precision++) {
        snprintf(text, 64, "%.*Le", precision, value);
        long double read = parse(text, type);
        if (read == value || precision == 40)
            return;
        /* Above a power of two the gap is twice as wide, so the next decimal up may serve where the nearest fails. */
        char *last = strchr(text, 'e') - 1;
        if (read < value && *last != '9' && (++*last, parse(text, type) == value))
            return;
    }
}

static int print_shortest(char **out, const char *sign, long double value, enum type type, enum format format)
{
    char text[64], digits[64];
    int count = 0;
    shortest(text, value, type);
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at != '.')
            digits[count++] = *at;
    digits[count] = 0;
    int exponent = 0;
    for (const char *digit = at + 2; *digit; digit++)
        exponent = 10 * exponent + (at[1] == '-' ? '0' - *digit : *digit - '0');

    int fixed_size = exponent < 0 ? count + 1 - exponent : count > exponent + 1 ? count + 1 : exponent + 1;
    if (format == SCIENTIFIC || (format == PLAIN && fixed_size > (int)strlen(text))
        || (format == GENERAL && (exponent < -4 || exponent >= 6)))
        return asprintf(out, "%s%s", sign, text);
    if (exponent < 0)
        return asprintf(out, "%s0.%.*d%s", sign, -exponent - 1, 0, digits);
    if (count > exponent + 1)
        return asprintf(out, "%s%.*s.%s", sign, exponent + 1, digits, digits + exponent + 1);
    return asprintf(out, "%s%.0Lf", sign, value);
}

static int print(char **out, long double value, enum type type, enum format format, int precision)
{
    const char *sign = __builtin_signbit(value) ? "-" : "";
    value = __builtin_fabsl(value);
    if (!__builtin_isfinite(value))
        return asprintf(out, "%s%s", sign, __builtin_isnan(value) ? "nan" : "inf");
    if (format == HEX) {
        int size = type == LONG_DOUBLE ? asprintf(out, "%s%.*La", sign, precision, value)
                                       : asprintf(out, "%s%.*a", sign, precision, (double)value);
        if (size < 0)
            return size;
        char *prefix = *out + strlen(sign);
        memmove(prefix, prefix + 2, strlen(prefix + 2));
        return size - 2;
    }
    if (precision == SHORTEST)
        return print_shortest(out, sign, value, type, format);
    const char *pattern = format == SCIENTIFIC ? "%s%.*Le" : format == FIXED ? "%s%.*Lf" : "%s%.*Lg";
    return asprintf(out, pattern, sign, precision, value);
}

/* Unlike printf, to_chars heeds neither the locale nor the rounding mode, and leaves errno alone. */
static struct result convert(char *first, char *last, long double value, enum type type, int format, int precision)
{
    char *text;
    int saved = errno;
    fenv_t environment;
    locale_t previous = uselocale(newlocale(LC_ALL_MASK, "C", NULL));
    feholdexcept(&environment);
    fesetround(FE_TONEAREST);
    int size = print(&text, value, type, format, precision);
    fesetenv(&environment);
    uselocale(previous);
    struct result result = {last, EOVERFLOW};
    if (size >= 0 && size <= last - first)
        result = (struct result){mempcpy(first, text, size), 0};
    if (size >= 0)
        free(text);
    errno = saved;
    return result;
}

#define FAMILY(name, type, kind)                                                                                 \
    SHIM(struct result, name, char *first, char *last, type value)                                               \
    {                                                                                                            \
        PREFER_NATIVE(name, first, last, value);                                                                 \
        return convert(first, last, value, kind, PLAIN, SHORTEST);                                               \
    }                                                                                                            \
    SHIM(struct result, name##St12chars_format, char *first, char *last, type value, int format)                 \
    {                                                                                                            \
        PREFER_NATIVE(name##St12chars_format, first, last, value, format);                                       \
        return convert(first, last, value, kind, format, SHORTEST);                                              \
    }                                                                                                            \
    SHIM(struct result, name##St12chars_formati, char *first, char *last, type value, int format, int precision) \
    {                                                                                                            \
        PREFER_NATIVE(name##St12chars_formati, first, last, value, format, precision);                           \
        return convert(first, last, value, kind, format, precision >= 0 ? precision : format == HEX ? SHORTEST : 6); \
    }

FAMILY(_ZSt8to_charsPcS_f, float, FLOAT)
FAMILY(_ZSt8to_charsPcS_d, double, DOUBLE)
FAMILY(_ZSt8to_charsPcS_e, long double, LONG_DOUBLE)
