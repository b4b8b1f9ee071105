/* std::to_chars for floating point, on printf, for a compiler whose libstdc++.a lacks it. Every value is passed on
   as a binary128, which holds it exactly. */
#include "shim.h"

#include <fenv.h>
#include <float.h>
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
enum type { FLOAT, DOUBLE, LONG_DOUBLE, FLOAT128 };
enum { SHORTEST = -1, BRIEF = 64 };

extern binary128 wheelfix_strtof128(const char *, char **);
extern int wheelfix_strfromf128(char *, size_t, const char *, binary128);

/* Every decimal of this many digits survives the way through the type, unless it is below the least normal number. */
static const int safe_digits[] = {FLT_DIG, DBL_DIG, LDBL_DIG, 33};
static const long double least_normal[] = {FLT_MIN, DBL_MIN, LDBL_MIN, LDBL_MIN};

static binary128 parse(const char *text, enum type type)
{
    if (type == FLOAT128)
        return wheelfix_strtof128(text, NULL);
    return type == FLOAT ? strtof(text, NULL) : type == DOUBLE ? strtod(text, NULL) : strtold(text, NULL);
}

/* snprintf with one conversion. A negative precision counts as none. */
static int render(char *text, size_t room, char style, int precision, binary128 value, enum type type)
{
    char format[24];
    if (type == LONG_DOUBLE)
        return snprintf(text, room, (char[]){'%', '.', '*', 'L', style, 0}, precision, (long double)value);
    if (type != FLOAT128)
        return snprintf(text, room, (char[]){'%', '.', '*', style, 0}, precision, (double)value);
    precision < 0 ? sprintf(format, "%%%c", style) : sprintf(format, "%%.%d%c", precision, style);
    return wheelfix_strfromf128(text, room, format, value);
}

static int print_as(char **out, const char *sign, char style, int precision, binary128 value, enum type type)
{
    char brief[BRIEF];
    int size = render(brief, BRIEF, style, precision, value, type);
    if (size < 0 || !(*out = malloc(size + 2)))
        return -1;
    char *digits = stpcpy(*out, sign);
    if (size < BRIEF)
        strcpy(digits, brief);
    else
        render(digits, size + 1, style, precision, value, type);
    if (style == 'a')
        memmove(digits, digits + strlen("0x"), size - 1);
    return strlen(*out);
}

/* The fewest digits that read back as the value, which is finite and not negative, in the form of %e. */
static void shortest(char text[BRIEF], binary128 value, enum type type)
{
    char *last;
    for (int precision = value < least_normal[type] ? 0 : safe_digits[type] - 1;; precision++) {
        render(text, BRIEF, 'e', precision, value, type);
        last = strchr(text, 'e') - 1;
        binary128 read = parse(text, type);
        if (read == value || precision == 40)
            break;
        /* Above a power of two the gap is twice as wide, so the next decimal up may serve where the nearest fails. */
        if (read < value && *last != '9' && (++*last, parse(text, type) == value))
            break;
    }
    char *end = last + 1;
    while (end > text + 1 && (end[-1] == '0' || end[-1] == '.'))
        end--;
    memmove(end, last + 1, strlen(last));
}

static int print_shortest(char **out, const char *sign, binary128 value, enum type type, enum format format)
{
    char text[BRIEF], digits[BRIEF];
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
    return print_as(out, sign, 'f', 0, value, type);
}

static int print(char **out, binary128 value, enum type type, enum format format, int precision)
{
    const char *sign = __builtin_signbit((double)value) ? "-" : "";
    value = *sign ? -value : value;
    if (value != value || value == __builtin_inf())
        return asprintf(out, "%s%s", sign, value != value ? "nan" : "inf");
    if (precision == SHORTEST && format != HEX)
        return print_shortest(out, sign, value, type, format);
    char style = format == HEX ? 'a' : format == SCIENTIFIC ? 'e' : format == FIXED ? 'f' : 'g';
    return print_as(out, sign, style, precision, value, type);
}

/* Unlike printf, to_chars heeds neither the locale nor the rounding mode, and leaves errno alone. */
static struct result convert(char *first, char *last, binary128 value, enum type type, int format, int precision)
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
FAMILY(_ZSt8to_charsPcS_DF128_, binary128, FLOAT128)
