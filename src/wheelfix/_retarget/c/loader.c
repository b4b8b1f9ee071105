/* Starting a program, and finding the file that holds an address. */
#include "shim.h"

#include <link.h>

typedef void initialiser(int, char **, char **);

extern int old_start_main(void *, int, char **, initialiser *, void *, void *, void *);
__asm__(".symver old_start_main, __libc_start_main@" FIRST_VERSION);

static const ElfW(Phdr) *segment(const struct dl_phdr_info *file, unsigned type)
{
    for (int i = 0; i < file->dlpi_phnum; i++)
        if (file->dlpi_phdr[i].p_type == type)
            return &file->dlpi_phdr[i];
    return NULL;
}

static int take_first(struct dl_phdr_info *file, size_t size, void *copy)
{
    (void)size;
    struct dl_phdr_info *program = copy;
    program->dlpi_addr = file->dlpi_addr;
    program->dlpi_phdr = file->dlpi_phdr;
    program->dlpi_phnum = file->dlpi_phnum;
    return 1;
}

static void construct_program(int argc, char **argv, char **environment)
{
    struct dl_phdr_info program;
    dl_iterate_phdr(take_first, &program);
    ElfW(Addr) base = program.dlpi_addr, value[DT_INIT_ARRAYSZ + 1] = {0};
    for (const ElfW(Dyn) *entry = (void *)(base + segment(&program, PT_DYNAMIC)->p_vaddr); entry->d_tag; entry++)
        if (entry->d_tag > 0 && entry->d_tag <= DT_INIT_ARRAYSZ)
            value[entry->d_tag] = entry->d_un.d_val;
    if (value[DT_INIT])
        ((initialiser *)(base + value[DT_INIT]))(argc, argv, environment);
    for (size_t i = 0; i < value[DT_INIT_ARRAYSZ] / sizeof(initialiser *); i++)
        ((initialiser **)(base + value[DT_INIT_ARRAY]))[i](argc, argv, environment);
}

/* Since glibc 2.34 a program passes no `init`, and leaves its constructors to glibc. An older glibc would skip
   them. Every glibc calls an `init` that it is given, so one path serves all. */
int wheelfix___libc_start_main(void *main, int argc, char **argv, initialiser *init, void *fini, void *loader_fini,
                               void *stack_end)
{
    return old_start_main(main, argc, argv, init ? init : construct_program, fini, loader_fini, stack_end);
}

/* The start of struct dl_find_object. */
struct object {
    unsigned long long flags;
    ElfW(Addr) start, end;
    struct link_map *map;
    ElfW(Addr) unwind_table;
};

struct search {
    ElfW(Addr) address;
    struct object *found;
};

static int examine(struct dl_phdr_info *file, size_t size, void *data)
{
    (void)size;
    struct search *search = data;
    ElfW(Addr) base = file->dlpi_addr, start = -1, end = 0;
    int holds = 0;
    for (const ElfW(Phdr) *load = file->dlpi_phdr; load < file->dlpi_phdr + file->dlpi_phnum; load++)
        if (load->p_type == PT_LOAD) {
            ElfW(Addr) low = base + load->p_vaddr, high = low + load->p_memsz;
            holds |= low <= search->address && search->address < high;
            start = low < start ? low : start;
            end = high > end ? high : end;
        }
    if (!holds)
        return 0;
    /* The loader's lock is held during this call, so its list stands still. */
    const ElfW(Phdr) *dynamic = segment(file, PT_DYNAMIC), *unwind = segment(file, PT_GNU_EH_FRAME);
    struct link_map *map = _r_debug.r_map;
    while (map && !(dynamic && (ElfW(Addr))map->l_ld == base + dynamic->p_vaddr))
        map = map->l_next;
    start &= -(ElfW(Addr))getpagesize();
    *search->found = (struct object){0, start, end, map, unwind ? base + unwind->p_vaddr : 0};
    return 1;
}

SHIM(int, _dl_find_object, void *address, struct object *found)
{
    PREFER_NATIVE(_dl_find_object, address, found);
    struct search search = {(ElfW(Addr))address, found};
    return dl_iterate_phdr(examine, &search) ? 0 : -1;
}
