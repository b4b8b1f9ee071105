/* std::__try_use_facet, which GCC 13 calls for std::use_facet and std::has_facet. The older std::use_facet cannot
   serve: a file may export a new one, which calls this. */
#include <stddef.h>

extern size_t index_of(const void *) __asm__("_ZNKSt6locale2id5_M_idEv");

/* The start of std::locale::_Impl, which the inline code of every GCC reads. */
struct locale {
    int references;
    const void **facets;
    size_t count;
};

static const void *find(const struct locale *locale, const void *id)
{
    size_t index = index_of(id);
    return index < locale->count ? locale->facets[index] : NULL;
}

/* `type` is the facet's mangled type, and `id` the mangled name of its std::locale::id. */
#define DEFINE(type, id)                                                                                 \
    extern const size_t id;                                                                              \
    const void *wheelfix__ZSt15__try_use_facetI##type##EPKT_RKSt6locale(const struct locale *const *self) \
    {                                                                                                    \
        return find(*self, &id);                                                                         \
    }

#define FACET(name) DEFINE(name, _ZN##name##2idE)
#define IN_BOTH_ABIS(name) FACET(St##name) DEFINE(NSt7__cxx11##name##E, _ZNSt7__cxx11##name##2idE)

/* `t` is the character type's letter. */
#define FACETS(t)                                                                       \
    FACET(St5ctypeI##t##E)                                                              \
    FACET(St7codecvtI##t##c11__mbstate_tE)                                              \
    FACET(St11__timepunctI##t##E)                                                       \
    FACET(St7num_getI##t##St19istreambuf_iteratorI##t##St11char_traitsI##t##EEE)        \
    FACET(St7num_putI##t##St19ostreambuf_iteratorI##t##St11char_traitsI##t##EEE)        \
    FACET(St8time_putI##t##St19ostreambuf_iteratorI##t##St11char_traitsI##t##EEE)       \
    IN_BOTH_ABIS(7collateI##t##E)                                                       \
    IN_BOTH_ABIS(8messagesI##t##E)                                                      \
    IN_BOTH_ABIS(8numpunctI##t##E)                                                      \
    IN_BOTH_ABIS(10moneypunctI##t##Lb0EE)                                               \
    IN_BOTH_ABIS(10moneypunctI##t##Lb1EE)                                               \
    IN_BOTH_ABIS(8time_getI##t##St19istreambuf_iteratorI##t##St11char_traitsI##t##EEE)  \
    IN_BOTH_ABIS(9money_getI##t##St19istreambuf_iteratorI##t##St11char_traitsI##t##EEE) \
    IN_BOTH_ABIS(9money_putI##t##St19ostreambuf_iteratorI##t##St11char_traitsI##t##EEE)

FACETS(c)
FACETS(w)
