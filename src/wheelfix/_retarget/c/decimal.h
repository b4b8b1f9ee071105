/* Exact decimal arithmetic, for converting binary128 numbers to and from text. */
#include <fenv.h>

/* The midpoint of two binary128 numbers has at most 11,564 significant digits. Scaling by a power of two needs more. */
enum { MOST_DIGITS = 12000, MOST_SHIFT = 59, SHIFT_DIGITS = 18 };

/* The number 0.DIGITS times ten to the power of `point`. It has no leading or trailing zeros. */
struct decimal {
    int count, point;
    /* Whether digits other than zero were dropped from the end. */
    int is_cut;
    char digits[MOST_DIGITS + SHIFT_DIGITS];
};

static int digit_at(const struct decimal *number, long place)
{
    return place >= 0 && place < number->count ? number->digits[place] : 0;
}

static void append(struct decimal *number, int digit)
{
    if (number->count < MOST_DIGITS)
        number->digits[number->count++] = digit;
    else
        number->is_cut |= digit != 0;
}

static void trim(struct decimal *number)
{
    while (number->count > MOST_DIGITS || (number->count && !number->digits[number->count - 1]))
        number->is_cut |= number->digits[--number->count] != 0;
}

static void double_by(struct decimal *number, int bits)
{
    uint64_t carry = 0;
    int start = number->count + SHIFT_DIGITS;
    for (int place = number->count - 1; place >= 0 || carry; place--) {
        carry += (uint64_t)digit_at(number, place) << bits;
        number->digits[--start] = carry % 10;
        carry /= 10;
    }
    number->count += SHIFT_DIGITS - start;
    number->point += SHIFT_DIGITS - start;
    memmove(number->digits, number->digits + start, number->count);
}

static void halve_by(struct decimal *number, int bits)
{
    int count = number->count;
    uint64_t rest = 0;
    number->count = 0;
    /* Long division in place: the digit that is written never lies beyond the one that was read. */
    for (int place = 0; place < count || rest; place++) {
        rest = 10 * rest + (place < count ? number->digits[place] : 0);
        if (number->count || rest >> bits)
            append(number, rest >> bits);
        else
            number->point--;
        rest &= (1UL << bits) - 1;
    }
}

/* Multiply by two to the power of `bits`. */
static void scale(struct decimal *number, int bits)
{
    while (bits && number->count) {
        int step = abs(bits) < MOST_SHIFT ? abs(bits) : MOST_SHIFT;
        (bits > 0 ? double_by : halve_by)(number, step);
        trim(number);
        bits -= bits > 0 ? step : -step;
    }
}

/* Whether the current rounding mode takes a cut magnitude up. `half` says that at least half a unit was cut, and
   `more` that the cut part is neither nothing nor exactly a half. */
static int rounds_up(int negative, int odd, int half, int more)
{
    int mode = fegetround();
    if (mode == FE_TONEAREST)
        return half && (more || odd);
    return mode == (negative ? FE_DOWNWARD : FE_UPWARD) && (half || more);
}

/* Round to the first `kept` digits. That may be fewer than none. */
static void round_to(struct decimal *number, long kept, int negative)
{
    if (!number->count || kept >= number->count)
        return;
    int next = digit_at(number, kept);
    int up = rounds_up(negative, digit_at(number, kept - 1) & 1, next >= 5, next % 5 || kept + 1 < number->count);
    number->count = kept < 0 ? 0 : kept;
    if (up) {
        while (number->count && number->digits[number->count - 1] == 9)
            number->count--;
        if (number->count)
            number->digits[number->count - 1]++;
        else {
            number->point += 1 - (kept < 0 ? kept : 0);
            append(number, 1);
        }
    }
    trim(number);
}
