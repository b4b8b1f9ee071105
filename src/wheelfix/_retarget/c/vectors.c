/* libmvec's functions, which vectorised loops call. Each goes to the system's libmvec where that has it, and otherwise
   calls the scalar function for each lane. shim.py defines VECTORS as VECTOR(...) VECTOR(...)... for those in use. */
#include "shim.h"

#include <dlfcn.h>
#include <math.h>

/* The letter after _ZGV names the instruction set, and with it the registers that hold the arguments. */
#define ABI_b
#define ABI_c __attribute__((target("avx")))
#define ABI_d __attribute__((target("avx2")))
#define ABI_e __attribute__((target("avx512f")))
#define ABI_n
#define CONVENTION BY_ARCH(, __attribute__((aarch64_vector_pcs)))

/* A file that must load where there is no libmvec cannot link to it. */
static void *from_libmvec(const char *name)
{
    void *library = dlopen("libmvec.so.1", RTLD_LAZY);
    void *function = library ? dlsym(library, name) : NULL;
    dlerror();
    return function;
}

/* One argument or two, as the name's v or vv says. */
#define EACH_v(x, y) x
#define EACH_vv(x, y) x, y

#define VECTOR(name, abi, lanes, shape, scalar)                                                            \
    typedef __typeof__(scalar(EACH_##shape(0, 0))) name##_lane;                                            \
    typedef name##_lane name##_vector __attribute__((vector_size(lanes * sizeof(name##_lane))));           \
    static name##_vector (*native_##name)(EACH_##shape(name##_vector, name##_vector)) CONVENTION;          \
    __attribute__((constructor)) static void find_##name(void) { native_##name = from_libmvec(#name); }    \
    ABI_##abi CONVENTION name##_vector wheelfix_##name(EACH_##shape(name##_vector x, name##_vector y))     \
    {                                                                                                      \
        if (native_##name)                                                                                 \
            return native_##name(EACH_##shape(x, y));                                                      \
        for (int lane = 0; lane < lanes; lane++)                                                           \
            x[lane] = scalar(EACH_##shape(x[lane], y[lane]));                                              \
        return x;                                                                                          \
    }

VECTORS
