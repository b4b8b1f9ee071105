/* The default constructors of the string streams. Before GCC 9 they were a default argument, the open mode. */

enum { IN = 8, OUT = 16 };

#define COMPLETE(class, kind, mode)                                                  \
    extern void class##kind##ESt13_Ios_Openmode(void *, int);                        \
    void wheelfix_##class##kind##Ev(void *self) { class##kind##ESt13_Ios_Openmode(self, mode); }

/* The constructor of a base class that has a virtual base of its own is also given a table of virtual tables. */
#define STREAM(class, mode)                                       \
    COMPLETE(class, C1, mode)                                     \
    extern void class##C2ESt13_Ios_Openmode(void *, void *, int); \
    void wheelfix_##class##C2Ev(void *self, void *tables) { class##C2ESt13_Ios_Openmode(self, tables, mode); }

#define FAMILY(space, arguments)                             \
    COMPLETE(space##15basic_stringbuf##arguments, C1, IN | OUT) \
    COMPLETE(space##15basic_stringbuf##arguments, C2, IN | OUT) \
    STREAM(space##18basic_stringstream##arguments, IN | OUT) \
    STREAM(space##19basic_istringstream##arguments, IN)      \
    STREAM(space##19basic_ostringstream##arguments, OUT)

FAMILY(_ZNSt, IcSt11char_traitsIcESaIcEE)
FAMILY(_ZNSt, IwSt11char_traitsIwESaIwEE)
FAMILY(_ZNSt7__cxx11, IcSt11char_traitsIcESaIcEE)
FAMILY(_ZNSt7__cxx11, IwSt11char_traitsIwESaIwEE)
