/* A terminal's speeds. Since glibc 2.42, B9600 is 9600. The older functions take the kernel's code for it. */
#include "shim.h"

#include <termios.h>

static const unsigned rates[] = {
    0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400,
    57600, 115200, 230400, 460800, 500000, 576000, 921600, 1000000, 1152000, 1500000, 2000000, 2500000, 3000000,
    3500000, 4000000,
};
enum { RATES = sizeof rates / sizeof *rates, EXTENDED = 010000 };

/* The codes from 57600 on start again at 1, with a flag. */
static unsigned code_of(unsigned row) { return row < 16 ? row : EXTENDED | (row - 15); }

#define GET(name, field)                                       \
    extern unsigned old_##name(const struct termios *);        \
    __asm__(".symver old_" #name ", " #name "@" FIRST_VERSION); \
    unsigned wheelfix_##name(const struct termios *settings)   \
    {                                                          \
        for (unsigned row = 0; row < RATES; row++)             \
            if (code_of(row) == old_##name(settings))          \
                return rates[row];                             \
        return settings->field;                                \
    }

#define SET(name)                                                 \
    extern int old_##name(struct termios *, unsigned);            \
    __asm__(".symver old_" #name ", " #name "@" FIRST_VERSION);   \
    int wheelfix_##name(struct termios *settings, unsigned rate)  \
    {                                                             \
        for (unsigned row = 0; row < RATES; row++)                \
            if (rates[row] == rate)                               \
                return old_##name(settings, code_of(row));        \
        return fail(EINVAL);                                      \
    }

GET(cfgetispeed, c_ispeed)
GET(cfgetospeed, c_ospeed)
SET(cfsetispeed)
SET(cfsetospeed)
SET(cfsetspeed)
