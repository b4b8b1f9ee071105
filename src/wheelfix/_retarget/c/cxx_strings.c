/* Members of std::string and std::wstring in the C++11 ABI. `size` is that of one character. */
#include "shim.h"

#include <string.h>

extern void *new(size_t) __asm__("_Znwm");
extern void *try_new(size_t, const void *) __asm__("_ZnwmRKSt9nothrow_t");
extern void delete(void *) __asm__("_ZdlPv");
extern void throw_bad_alloc(void) __asm__("_ZSt17__throw_bad_allocv") __attribute__((noreturn));
extern void throw_length_error(const char *) __asm__("_ZSt20__throw_length_errorPKc") __attribute__((noreturn));

struct string {
    char *text;
    size_t length;
    union {
        char local[16];
        size_t capacity;
    };
};

/* reserve(), which shrinks. The old reserve(0) did too, but a file may export a new one that does not. */
static void shrink(struct string *self, size_t size)
{
    char *old = self->text, nothrow = 0;
    size_t bytes = (self->length + 1) * size;
    int fits = bytes <= sizeof self->local;
    if (old == self->local || (!fits && self->length == self->capacity))
        return;
    char *smaller = fits ? self->local : try_new(bytes, &nothrow);
    if (!smaller)
        return;
    self->capacity = self->length;
    self->text = memcpy(smaller, old, bytes);
    delete(old);
}

/* _M_replace_cold: within one buffer, replace `old` bytes at `place` by `added` ones from `source`. `tail` bytes
   follow the old ones, and some of the source may be among them. */
static void replace(char *place, size_t old, const char *source, size_t added, size_t tail)
{
    if (added <= old) {
        memmove(place, source, added);
        memmove(place + added, place + old, tail);
        return;
    }
    memmove(place + added, place + old, tail);
    size_t unmoved = source < place + old ? (size_t)(place + old - source) : 0;
    unmoved = unmoved < added ? unmoved : added;
    memmove(place, source, unmoved);
    memmove(place + unmoved, source + unmoved + (added - old), added - unmoved);
}

/* _S_allocate */
static void *allocate(size_t count, size_t size)
{
    if (count > PTRDIFF_MAX / size)
        throw_bad_alloc();
    return new(count * size);
}

/* _M_construct, for a string that points at its local buffer. */
static void construct(struct string *self, const char *source, size_t length, size_t size)
{
    if (length >= PTRDIFF_MAX / size)
        throw_length_error("basic_string::_M_create");
    if (length >= sizeof self->local / size) {
        self->text = allocate(length + 1, size);
        self->capacity = length;
    }
    memset(mempcpy(self->text, source, length * size), 0, size);
    self->length = length;
}

/* `class` begins the mangled name of a member, and `c` is the character type's letter. */
#define MEMBERS(class, c, size)                                                                                    \
    void wheelfix_##class##7reserveEv(struct string *self) { shrink(self, size); }                                 \
    void *wheelfix_##class##11_S_allocateERS3_m(void *allocator, size_t count) { return allocate(count, size); }   \
    void wheelfix_##class##15_M_replace_coldEP##c##mPK##c##mm(void *self, char *place, size_t old,                 \
                                                              const char *source, size_t added, size_t tail)       \
    {                                                                                                              \
        replace(place, old * size, source, added * size, tail * size);                                             \
    }                                                                                                              \
    void wheelfix_##class##12_M_constructILb0EEEvPK##c##m(struct string *self, const char *source, size_t length)  \
    {                                                                                                              \
        construct(self, source, length, size);                                                                     \
    }                                                                                                              \
    void wheelfix_##class##12_M_constructILb1EEEvPK##c##m(struct string *self, const char *source, size_t length)  \
    {                                                                                                              \
        construct(self, source, length, size);                                                                     \
    }

MEMBERS(_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE, c, sizeof(char))
MEMBERS(_ZNSt7__cxx1112basic_stringIwSt11char_traitsIwESaIwEE, w, sizeof(wchar_t))
