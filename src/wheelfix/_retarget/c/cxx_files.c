/* std::ios::noreplace. A libstdc++ before GCC 12 ignores the flag, and truncates the file. So the file is created
   here, exclusively, and libstdc++ then opens it without the flag. */
#include "shim.h"

#include <fcntl.h>

enum { APPEND = 1, AT_END = 2, BINARY = 4, IN = 8, OUT = 16, TRUNCATE = 32, NO_REPLACE = 64 };
/* Every libstdc++ fails on this mode without a system call, which leaves errno as it is. */
enum { INVALID = APPEND | TRUNCATE };

static int create(const char *path, int mode)
{
    if (!(mode & NO_REPLACE))
        return mode;
    int access = mode & ~(AT_END | BINARY | NO_REPLACE);
    if (access != OUT && access != (OUT | TRUNCATE) && access != (IN | OUT | TRUNCATE))
        return INVALID;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return INVALID;
    close(fd);
    return mode & ~NO_REPLACE;
}

/* A std::string of either ABI starts with the address of its text. */
#define TEXT(path) ((const char *)(path))
#define STRING(path) (*(const char *const *)(path))

/* `implied` is what the class adds to the mode. */
#define OPENER(name, read, implied)                                 \
    extern void *name(void *, const void *, int);                   \
    void *wheelfix_##name(void *self, const void *path, int mode)   \
    {                                                               \
        return name(self, path, create(read(path), mode | implied)); \
    }

/* The constructor of a base class that has a virtual base of its own is also given a table of virtual tables. */
#define BASE_OPENER(name, read, implied)                                       \
    extern void name(void *, void *, const void *, int);                       \
    void wheelfix_##name(void *self, void *tables, const void *path, int mode) \
    {                                                                          \
        name(self, tables, path, create(read(path), mode | implied));          \
    }

#define STREAM(class, path, read, implied)                   \
    OPENER(class##4openE##path##St13_Ios_Openmode, read, implied) \
    OPENER(class##C1E##path##St13_Ios_Openmode, read, implied)    \
    BASE_OPENER(class##C2E##path##St13_Ios_Openmode, read, implied)

/* `traits` and `path` are the mangled template arguments and the mangled type of the file's name. */
#define CLASSES(traits, path, read)                                                  \
    OPENER(_ZNSt13basic_filebuf##traits##4openE##path##St13_Ios_Openmode, read, 0) \
    STREAM(_ZNSt13basic_fstream##traits, path, read, 0)                              \
    STREAM(_ZNSt14basic_ofstream##traits, path, read, OUT)

CLASSES(IcSt11char_traitsIcEE, PKc, TEXT)
CLASSES(IcSt11char_traitsIcEE, RKSs, STRING)
CLASSES(IcSt11char_traitsIcEE, RKNSt7__cxx1112basic_stringIcS1_SaIcEEE, STRING)
CLASSES(IwSt11char_traitsIwEE, PKc, TEXT)
CLASSES(IwSt11char_traitsIwEE, RKSs, STRING)
CLASSES(IwSt11char_traitsIwEE, RKNSt7__cxx1112basic_stringIcS0_IcESaIcEEE, STRING)
