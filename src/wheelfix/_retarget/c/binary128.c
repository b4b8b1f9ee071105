/* _Float128 to and from text, correctly rounded. A new libstdc++ and libgfortran call these. */
#include "shim.h"

#include <ctype.h>
#include <langinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decimal.h"

typedef unsigned __int128 uint128;

/* A number is an integer of up to 113 bits, times two to a power of LEAST_POWER or more. */
enum { FRACTION_BITS = 112, LEAST_POWER = -16494, ALL_ONES = 0x7fff };
#define ONE ((uint128)1 << FRACTION_BITS)

union bits {
    binary128 number;
    uint128 all;
};

/* Reading */

/* Round `integer` times two to the `power`. `more` says that the true integer is a little larger. */
static binary128 compose(int negative, uint128 integer, long power, int more)
{
    int half = 0;
    for (; integer && integer < ONE && power > LEAST_POWER; power--)
        integer <<= 1;
    for (; integer >= 2 * ONE || (power < LEAST_POWER && (integer || half)); power++) {
        more |= half;
        half = integer & 1;
        integer >>= 1;
    }
    /* The leading bit adds one to the exponent's field, and so does a carry from rounding. */
    long field = integer < ONE ? 0 : power - LEAST_POWER;
    uint128 infinity = (uint128)ALL_ONES << FRACTION_BITS;
    uint128 all = field >= ALL_ONES - 1 ? infinity - 1 + rounds_up(negative, 1, 1, 1)
                                        : field * ONE + integer + rounds_up(negative, integer & 1, half, more);
    if (field >= ALL_ONES - 1 || all == infinity || (all < ONE && (half || more)))
        errno = ERANGE;
    return (union bits){.all = all | (uint128)negative << 127}.number;
}

/* The exponent that follows the letter at `at`, if the number goes on that far. Any huge one will do for another. */
static long read_exponent(const char *at, const char *end)
{
    long exponent = 0;
    for (const char *digit = at; digit < end; digit++)
        if (isdigit((unsigned char)*digit) && exponent < 1L << 40)
            exponent = 10 * exponent + (*digit - '0');
    return at < end && at[1] == '-' ? -exponent : exponent;
}

static binary128 read_hexadecimal(const char *at, const char *end, int negative)
{
    uint128 integer = 0;
    long power = 0;
    int in_fraction = 0, more = 0;
    for (; at < end && (*at | 32) != 'p'; at++) {
        int digit = isdigit((unsigned char)*at) ? *at - '0' : (*at | 32) - 'a' + 10;
        if (!isxdigit((unsigned char)*at))
            in_fraction = 1;
        else if (integer < ONE << 8) {
            integer = integer << 4 | digit;
            power -= 4 * in_fraction;
        } else {
            more |= digit != 0;
            power += 4 * !in_fraction;
        }
    }
    return compose(negative, integer, power + read_exponent(at, end), more);
}

static binary128 read_decimal(const char *at, const char *end, int negative)
{
    struct decimal number = {0};
    long point = 0;
    for (int in_fraction = 0; at < end && (*at | 32) != 'e'; at++)
        if (!isdigit((unsigned char)*at))
            in_fraction = 1;
        else if (number.count || *at != '0') {
            append(&number, *at - '0');
            point += !in_fraction;
        } else
            point -= in_fraction;
    /* Beyond these limits every number overflows or underflows alike. */
    point += read_exponent(at, end);
    number.point = point > 5000 ? 5000 : point < -5000 ? -5000 : point;
    if (!number.count)
        return compose(negative, 0, 0, 0);

    /* Scale it to an integer of 116 to 122 bits. A decimal digit is worth 3.321928 of those. */
    int power = number.point * 3321928L / 1000000 - 120;
    scale(&number, -power);
    trim(&number);
    uint128 integer = 0;
    for (int place = 0; place < number.point; place++)
        integer = 10 * integer + digit_at(&number, place);
    return compose(negative, integer, power, number.is_cut || number.count > number.point);
}

SHIM(binary128, strtof128, const char *text, char **rest)
{
    PREFER_NATIVE(strtof128, text, rest);
    /* strtold knows the syntax, so what it passes over holds only digits, a decimal point and an exponent. */
    char *end;
    int saved = errno;
    long double rough = strtold(text, &end);
    errno = saved;
    if (rest)
        *rest = end;
    while (text < end && (isspace((unsigned char)*text) || *text == '+' || *text == '-'))
        text++;
    if (text == end || (*text | 32) == 'i' || (*text | 32) == 'n')
        return rough;
    int negative = !!__builtin_signbit(rough);
    if (end - text > 2 && (text[1] | 32) == 'x')
        return read_hexadecimal(text + 2, end, negative);
    return read_decimal(text, end, negative);
}

/* Writing */

/* As with snprintf, `size` counts what did not fit too. */
struct output {
    char *text;
    size_t room, size;
    int upper;
};

static void put(struct output *out, char letter)
{
    if (++out->size < out->room)
        out->text[out->size - 1] = out->upper && letter >= 'a' && letter <= 'z' ? letter - 32 : letter;
}

static void put_all(struct output *out, const char *text)
{
    while (*text)
        put(out, *text++);
}

static void put_exponent(struct output *out, const char *format, int exponent)
{
    char text[16];
    snprintf(text, sizeof text, format, exponent);
    put_all(out, text);
}

/* The digits from `first` to `point`, then `precision` more. */
static void put_digits(struct output *out, const struct decimal *number, long first, long point, long precision)
{
    for (long place = first; place < point + precision; place++) {
        if (place == point)
            put_all(out, nl_langinfo(RADIXCHAR));
        put(out, '0' + digit_at(number, place));
    }
}

static void write_decimal(struct output *out, uint128 integer, int power, int negative, char style, long precision)
{
    struct decimal number = {0};
    for (uint128 rest = integer; rest; rest /= 10)
        number.point = ++number.count;
    for (int place = number.count; place--; integer /= 10)
        number.digits[place] = integer % 10;
    scale(&number, power);
    trim(&number);
    if (!number.count)
        number.point = 1;

    if (style == 'g') {
        round_to(&number, precision = precision ?: 1, negative);
        style = number.point > -4 && number.point <= precision ? 'f' : 'e';
        precision = number.count - (style == 'f' ? number.point : 1);
        precision = precision < 0 ? 0 : precision;
    }
    round_to(&number, precision + (style == 'f' ? number.point : 1), negative);
    if (style == 'f')
        return put_digits(out, &number, number.point > 0 ? 0 : number.point - 1, number.point, precision);
    put_digits(out, &number, 0, 1, precision);
    put_exponent(out, "e%+03d", number.point - 1);
}

static void write_hexadecimal(struct output *out, uint128 integer, int power, int negative, long precision)
{
    enum { PLACES = FRACTION_BITS / 4 };
    int exponent = integer ? power + FRACTION_BITS : 0;
    if (precision < 0)
        for (precision = 0; integer << 4 * precision & (ONE - 1);)
            precision++;
    if (precision < PLACES) {
        uint128 unit = ONE >> 4 * precision;
        integer += unit * rounds_up(negative, !!(integer & unit), !!(integer & unit / 2), !!(integer & (unit / 2 - 1)));
    }
    put_all(out, "0x");
    for (long place = 0; place <= precision; place++) {
        if (place == 1)
            put_all(out, nl_langinfo(RADIXCHAR));
        put(out, "0123456789abcdef"[place <= PLACES ? integer >> 4 * (PLACES - place) & 15 : 0]);
    }
    put_exponent(out, "p%+d", exponent);
}

/* The format is a percent sign, perhaps a precision, and one of aefg or AEFG. */
SHIM(int, strfromf128, char *text, size_t room, const char *format, binary128 value)
{
    PREFER_NATIVE(strfromf128, text, room, format, value);
    long precision = -1;
    if (*format++ != '%')
        abort();
    if (*format == '.')
        for (precision = 0; isdigit((unsigned char)*++format);)
            precision = 10 * precision + (*format - '0');
    char style = *format | 32;
    if (!strchr("aefg", style))
        abort();

    uint128 all = (union bits){value}.all;
    int negative = all >> 127, field = all >> FRACTION_BITS & ALL_ONES;
    uint128 fraction = all & (ONE - 1), integer = field ? ONE | fraction : fraction;
    int power = LEAST_POWER + (field ? field - 1 : 0);
    struct output out = {text, room, 0, style != *format};
    put_all(&out, negative ? "-" : "");
    if (field == ALL_ONES)
        put_all(&out, fraction ? "nan" : "inf");
    else if (style == 'a')
        write_hexadecimal(&out, integer, power, negative, precision);
    else
        write_decimal(&out, integer, power, negative, style, precision < 0 ? 6 : precision);
    if (room)
        text[out.size < room ? out.size : room - 1] = 0;
    return out.size;
}
