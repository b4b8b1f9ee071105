/* C23's <stdbit.h>. These are pure arithmetic, so a native version has nothing to add. */
#include "shim.h"

static unsigned width(uint64_t x)
{
    return x ? 64 - __builtin_clzll(x) : 0;
}

/* Counted from 1, and 0 where no bit is set. */
static unsigned lowest(uint64_t x)
{
    return x ? __builtin_ctzll(x) + 1 : 0;
}

#define ONE(result, name, type, value)  \
    result wheelfix_stdc_##name(type x) \
    {                                   \
        const unsigned bits = 8 * sizeof x; \
        const type inverse = ~x;        \
        (void)bits, (void)inverse;      \
        return value;                   \
    }

#define FAMILY(suffix, type)                                                                  \
    ONE(unsigned, leading_zeros_##suffix, type, bits - width(x))                              \
    ONE(unsigned, leading_ones_##suffix, type, bits - width(inverse))                         \
    ONE(unsigned, trailing_zeros_##suffix, type, x ? lowest(x) - 1 : bits)                    \
    ONE(unsigned, trailing_ones_##suffix, type, inverse ? lowest(inverse) - 1 : bits)         \
    ONE(unsigned, first_leading_zero_##suffix, type, inverse ? bits - width(inverse) + 1 : 0) \
    ONE(unsigned, first_leading_one_##suffix, type, x ? bits - width(x) + 1 : 0)              \
    ONE(unsigned, first_trailing_zero_##suffix, type, lowest(inverse))                        \
    ONE(unsigned, first_trailing_one_##suffix, type, lowest(x))                               \
    ONE(unsigned, count_zeros_##suffix, type, __builtin_popcountll(inverse))                  \
    ONE(unsigned, count_ones_##suffix, type, __builtin_popcountll(x))                         \
    ONE(_Bool, has_single_bit_##suffix, type, x && !(x & (x - 1)))                            \
    ONE(unsigned, bit_width_##suffix, type, width(x))                                         \
    ONE(type, bit_floor_##suffix, type, x ? 1ULL << (width(x) - 1) : 0)                       \
    ONE(type, bit_ceil_##suffix, type, x > 1 ? 2ULL << (width(x - 1) - 1) : 1)

FAMILY(uc, unsigned char)
FAMILY(us, unsigned short)
FAMILY(ui, unsigned)
FAMILY(ul, unsigned long)
FAMILY(ull, unsigned long long)
