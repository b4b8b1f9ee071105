/* The table of redirections, which is parsed as the library loads and never changes afterwards.

   It lies inside the library, since a tool that collects a program's libraries leaves other files behind. wheelfix
   writes it over TABLE_TEXT once every library has its name. Each line is USE, FROM and TO, joined by tabs:

       USE   "file" for every wrapper, "library" for dlopen alone, or "parent" for a folder above a shipped path
       FROM  an absolute path, one that starts with a dot and is relative to this folder, or a library's bare name
       TO    a path relative to this folder, or an absolute one on the user's system

   FROM stands for all that lies under it too. The first line that leads to an existing file wins. With none, the path
   stays as it is, so the user's own files in a redirected folder are still found. A parent stands only for itself,
   and only where the user's system lacks it.

   After loading, nothing here takes a lock, allocates or changes errno. So it is safe in a signal handler and after
   fork. Buffers are as long as the path at hand, not PATH_MAX. */
#include <link.h>

enum use { FILES, LIBRARIES };
enum place { UNCHANGED, IN_WHEEL, ON_SYSTEM, PARENT };

struct row {
    struct row *next;
    char *from, *to;
    size_t from_length;
    enum place place;
};

static char table_text[TABLE_SIZE] = TABLE_TEXT;
/* The rows for LIBRARIES run on into those for FILES. */
static struct row *rows[2];
static size_t longest_target;
/* The real folder of this library. */
static const char *own_folder;

/* Copy an absolute path without its "//", "." and "..". It never grows. Symlinks are not followed, since the folders
   of the build machine are not there to look at. A slash at the end stays, because it asks for a folder. */
SHARED void normalise(const char *path, char *out)
{
    char *end = out;
    int wants_folder = 0;
    while (*path) {
        while (*path == '/')
            path++;
        const char *part = path;
        while (*path && *path != '/')
            path++;
        size_t length = path - part;
        int is_parent = length == 2 && part[0] == '.' && part[1] == '.';
        wants_folder = is_parent || length == 0 || (length == 1 && part[0] == '.');
        if (is_parent) {
            while (end > out && *--end != '/')
                continue;
        } else if (!wants_folder) {
            *end++ = '/';
            while (part < path)
                *end++ = *part++;
        }
    }
    if (wants_folder)
        *end++ = '/';
    *end = 0;
}

/* The size of buffer that `redirect` needs for this path, or 0 where the path cannot be redirected. */
SHARED size_t room_for(const char *path, enum use use)
{
    if (!path || !rows[use] || (path[0] != '/' && use == FILES))
        return 0;
    size_t length = strnlen(path, PATH_MAX);
    return length < PATH_MAX ? longest_target + length + 1 : 0;
}

/* The error that a call on this path would meet, or 0. */
SHARED int error_at(const char *path, int mode)
{
    int before = errno, error = access(path, mode) ? errno : 0;
    errno = before;
    return error;
}

/* If the row applies to this normalised path, put what it leads to in `buffer`. */
SHARED int apply_row(const struct row *row, const char *path, char *buffer)
{
    const char *rest = rest_after(path, row->from, row->from_length);
    if (!rest || (row->place == PARENT && rest[0] && rest[1]))
        return 0;
    stpcpy(stpcpy(buffer, row->to), rest);
    return 1;
}

/* Unless the result is UNCHANGED, `buffer` holds the path that stands for `path`. */
SHARED enum place redirect(const char *path, enum use use, char *buffer)
{
    char normal[strlen(path) + 1];
    const char *given = path;
    if (path[0] == '/' && (strstr(path, "/.") || strstr(path, "//"))) {
        normalise(path, normal);
        path = normal;
    }
    for (const struct row *row = rows[use]; row; row = row->next) {
        if (!apply_row(row, path, buffer))
            continue;
        if (row->place == PARENT && error_at(given, F_OK) != ENOENT)
            break;
        int error = error_at(buffer, F_OK);
        /* A malformed path, such as one that leads through a shipped file, must fail as on the build machine. */
        if (!error || (row->place == IN_WHEEL && (error == ENOTDIR || error == ENAMETOOLONG)))
            return row->place;
    }
    return UNCHANGED;
}

/* Declare `name` as the path to read in place of `path`. */
#define REDIRECTED(name, path)                       \
    size_t name##_room = room_for(path, FILES);      \
    char name##_buffer[name##_room + 1];             \
    const char *name = name##_room && redirect(path, FILES, name##_buffer) ? name##_buffer : (path)

/* `path` as seen from `folder`, in new memory. */
SHARED char *joined(const char *folder, const char *path)
{
    char whole[strlen(folder) + strlen(path) + 2], *normal = malloc(sizeof whole);
    if (normal) {
        normalise(join(whole, folder, path), normal);
        normal[length_without_last_slashes(normal)] = 0;
    }
    return normal;
}

/* Append a row, and return the list's new end. Without memory, the row is left out. */
SHARED struct row **append(struct row **end, char *from, char *to, enum place place)
{
    struct row *row = from && to ? malloc(sizeof *row) : NULL;
    if (!row)
        return end;
    *row = (struct row){NULL, from, to, strlen(from), place};
    if (strlen(to) > longest_target)
        longest_target = strlen(to);
    *end = row;
    return &row->next;
}

/* `folder` is this library's real folder. `as_loaded` is the loader's name for it, which dladdr hands out. */
static void parse(char *text, const char *folder, const char *as_loaded)
{
    struct row **ends[] = {&rows[FILES], &rows[LIBRARIES]};
    for (char *line; (line = strsep(&text, "\n"));) {
        char *use = strsep(&line, "\t"), *from = strsep(&line, "\t"), *to = line;
        if (!to || !*from)
            continue;
        struct row ***end = &ends[strcmp(use, "library") ? FILES : LIBRARIES];
        enum place place = to[0] == '/' ? ON_SYSTEM : strcmp(use, "parent") ? IN_WHEEL : PARENT;
        to = place == ON_SYSTEM ? to : joined(folder, to);
        *end = append(*end, from[0] == '.' ? joined(folder, from) : from, to, place);
        if (from[0] == '.' && as_loaded[0] == '/')
            *end = append(*end, joined(as_loaded, from), to, place);
    }
    *ends[LIBRARIES] = rows[FILES];
}

/* dladdr would do, but it has moved between libraries and versions. This has been in libc itself all along. */
static int find_own_name(struct dl_phdr_info *file, size_t size, void *name)
{
    (void)size;
    for (int n = 0; n < file->dlpi_phnum; n++) {
        const ElfW(Phdr) *segment = &file->dlpi_phdr[n];
        if (segment->p_type == PT_LOAD && (ElfW(Addr))rows - file->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            *(const char **)name = file->dlpi_name;
            return 1;
        }
    }
    return 0;
}

/* The loader runs this before the constructors of the files that link to the redirector. */
__attribute__((constructor)) static void load_table(void)
{
    int before = errno;
    const char *name = "";
    dl_iterate_phdr(find_own_name, &name);
    const char *slash = strrchr(name, '/');
    if (slash) {
        /* PyInstaller links each library into its top folder, by a relative symlink. An absolute one is an
           installer's, which links every file and keeps the folders. */
        char as_loaded[slash - name + 2], first = '/';
        copy_start(as_loaded, name, slash - name + 1);
        int is_moved = readlink(name, &first, 1) == 1 && first != '/' && first != '.';
        char *folder = realpath(is_moved ? name : as_loaded, NULL), *text = table_text;
        /* The compiler must not go by the text that it sees. */
        __asm__ volatile("" : "+r"(text) : : "memory");
        if (folder && is_moved)
            *strrchr(folder, '/') = 0;
        if (folder)
            parse(text, own_folder = folder, as_loaded);
    }
    errno = before;
}
