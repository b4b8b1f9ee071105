/* From GCC 13 on, <iostream> leaves it to libstdc++ to construct std::cout and its kin, and only mentions this
   function so that an older libstdc++ fails to load. The shim is initialised before its users, and does the work. */

extern void construct_streams(void *) __asm__("_ZNSt8ios_base4InitC1Ev");
extern void flush_streams(void *) __asm__("_ZNSt8ios_base4InitD1Ev");

/* A std::ios_base::Init. */
static char guard;

__attribute__((constructor)) static void start(void) { construct_streams(&guard); }
__attribute__((destructor)) static void finish(void) { flush_streams(&guard); }

void wheelfix__ZSt21ios_base_library_initv(void) {}
