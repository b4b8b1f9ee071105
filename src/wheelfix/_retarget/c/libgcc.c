/* Arithmetic helpers that an older libgcc_s lacks. The compiler's static libgcc has them as hidden symbols, so each
   is exported through a jump. shim.py defines HELPERS as HELPER(name) HELPER(name)... */
#include "shim.h"

#define HELPER(name)                                                         \
    __asm__(".pushsection .text\n"                                           \
            ".p2align 4\n"                                                   \
            ".globl wheelfix_" #name "\n"                                    \
            ".type wheelfix_" #name ", %function\n"                          \
            "wheelfix_" #name ":\n"                                          \
            /* endbr64 and bti c, as bytes for older assemblers. */          \
            BY_ARCH(".byte 0xf3, 0x0f, 0x1e, 0xfa\njmp ", "hint 34\nb ") #name "\n" \
            ".popsection");

HELPERS
