/* The wrappers of dlopen and dlmopen.

   dlopen searches by the RPATH of the file that holds its return address, and takes $ORIGIN from it. So a wrapper
   chooses a function, and then jumps to it. */

SHARED int is_redirected_library(const char *path)
{
    size_t room = room_for(path, LIBRARIES);
    char buffer[room + 1];
    enum place place = room ? redirect(path, LIBRARIES, buffer) : UNCHANGED;
    return place == IN_WHEEL || place == ON_SYSTEM;
}

SHARED long call_loader(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    const char *path = (const char *)arguments[position];
    size_t room = room_for(path, LIBRARIES);
    char buffer[room + 1];
    if (room && redirect(path, LIBRARIES, buffer) != UNCHANGED)
        arguments[position] = (long)buffer;
    return real(arguments[0], arguments[1], arguments[2]);
}

/* By the position of the path. On i686 a jump may store the arguments again, so their number must be exact. */
#define PARAMETERS_0 long a, long b
#define PARAMETERS_1 long a, long b, long c
#define ARGUMENTS_0 a, b
#define ARGUMENTS_1 a, b, c

#ifndef __powerpc64__
/* The jump is through a pointer, because one through the PLT is not possible on i686. */
#define JUMP_TO_CHOICE(name, position)                                                               \
    EXPORTED long name(PARAMETERS_##position)                                                        \
    {                                                                                                \
        long (*chosen)(PARAMETERS_##position) = (long (*)(PARAMETERS_##position))choose_##name(a, b); \
        __asm__("" : "+r"(chosen));                                                                  \
        return chosen(ARGUMENTS_##position);                                                         \
    }
#else
/* No compiler jumps to another library here, for fear of losing the TOC pointer. But every caller of a wrapper is in
   another library, and so restores its own. */
#if _CALL_ELF == 2
#define ENTRY(name) name ": addis 2,12,.TOC.-" name "@ha; addi 2,2,.TOC.-" name "@l; .localentry " name ",.-" name "\n"
#define LOAD_CHOICE "mr 12,3\n"
#else
#define ENTRY(name) \
    ".pushsection .opd,\"aw\"; .p2align 3; " name ": .quad .L." name ",.TOC.@tocbase,0; .popsection; .L." name ":\n"
#define LOAD_CHOICE "ld 12,0(3); ld 2,8(3)\n"
#endif
#define JUMP_TO_CHOICE(name, position)                                                              \
    __asm__(".pushsection .text; .p2align 4; .globl " #name "; .type " #name ",@function\n"         \
            ENTRY(#name)                                                                            \
            "mflr 0; std 0,16(1); stdu 1,-144(1); std 3,112(1); std 4,120(1); std 5,128(1)\n"       \
            "bl choose_" #name "; nop\n"                                                            \
            LOAD_CHOICE                                                                             \
            "ld 3,112(1); ld 4,120(1); ld 5,128(1); addi 1,1,144; ld 0,16(1); mtlr 0\n"             \
            "mtctr 12; bctr; .popsection");
#endif

typedef void any_function(void);

#define WRAP_LOADER(name, symbol, call, position, detail)                                    \
    extern function real_##name __asm__(symbol);                                             \
    static long redirected_##name(PARAMETERS_##position)                                     \
    {                                                                                        \
        long arguments[3] = {ARGUMENTS_##position};                                          \
        return call(real_##name, arguments, position, detail);                                    \
    }                                                                                        \
    __attribute__((used)) static any_function *choose_##name(long a, long b)                 \
    {                                                                                        \
        int is_redirected = is_redirected_library((const char *)(position ? b : a));         \
        return is_redirected ? (any_function *)redirected_##name : (any_function *)real_##name; \
    }                                                                                        \
    JUMP_TO_CHOICE(name, position)
