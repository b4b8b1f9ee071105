/* The table of redirections, which is read once as the library loads and never changes afterwards.

   It lies beside the library, with .paths for .so. Each line is USE, FROM and TO, joined by tabs:

       USE   "file" for every wrapper, or "library" for dlopen alone
       FROM  an absolute path, one that starts with a dot and is relative to this folder, or a library's bare name
       TO    a path relative to this folder, or an absolute one on the user's system

   FROM stands for all that lies under it too. The first line that leads to an existing file wins. With none, the path
   stays as it is, so the user's own files in a redirected folder are still found. */
#include "redirect.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct row {
    struct row *next;
    char *from, *to;
    size_t from_length;
    enum place place;
};

/* The rows for LIBRARIES run on into those for FILES. */
static struct row *rows[2];
static size_t longest_target;

/* Copy an absolute path without its "//", "." and "..". It never grows. Symlinks are not followed, since the folders
   of the build machine are not there to look at. A slash at the end stays, because it asks for a folder. */
static void normalise(const char *path, char *out)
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

size_t room_for(const char *path, enum use use)
{
    if (!path || !rows[use] || (path[0] != '/' && use == FILES))
        return 0;
    size_t length = strnlen(path, PATH_MAX);
    return length < PATH_MAX ? longest_target + length + 1 : 0;
}

/* A path that is malformed, such as one that leads through a shipped file, must fail as it did on the build machine. */
static int answers(const char *path, enum place place)
{
    int before = errno;
    int found = !access(path, F_OK) || (place == IN_WHEEL && (errno == ENOTDIR || errno == ENAMETOOLONG));
    errno = before;
    return found;
}

enum place redirect(const char *path, enum use use, char *buffer)
{
    char normal[strlen(path) + 1];
    if (path[0] == '/' && (strstr(path, "/.") || strstr(path, "//"))) {
        normalise(path, normal);
        path = normal;
    }
    for (const struct row *row = rows[use]; row; row = row->next) {
        if (strncmp(path, row->from, row->from_length))
            continue;
        const char *rest = path + row->from_length;
        if (*rest && *rest != '/')
            continue;
        stpcpy(stpcpy(buffer, row->to), rest);
        if (answers(buffer, row->place))
            return row->place;
    }
    return UNCHANGED;
}

/* `path` as seen from `folder`, in new memory. */
static char *joined(const char *folder, const char *path)
{
    char whole[strlen(folder) + strlen(path) + 2], *normal = malloc(sizeof whole);
    stpcpy(stpcpy(stpcpy(whole, folder), "/"), path);
    if (normal)
        normalise(whole, normal);
    return normal;
}

/* Append a row, which takes over both strings, and return the list's new end. */
static struct row **append(struct row **end, char *from, char *to, enum place place)
{
    struct row *row = from && to ? malloc(sizeof *row) : NULL;
    if (!row) {
        free(from);
        free(to);
        return end;
    }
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
        if (!to || !*from || strlen(from) >= PATH_MAX || strlen(to) >= PATH_MAX)
            continue;
        struct row ***end = &ends[strcmp(use, "library") ? FILES : LIBRARIES];
        if (to[0] == '/') {
            *end = append(*end, strdup(from), strdup(to), ON_SYSTEM);
        } else if (from[0] != '.') {
            *end = append(*end, strdup(from), joined(folder, to), IN_WHEEL);
        } else {
            *end = append(*end, joined(folder, from), joined(folder, to), IN_WHEEL);
            if (as_loaded[0] == '/')
                *end = append(*end, joined(as_loaded, from), joined(folder, to), IN_WHEEL);
        }
    }
    *ends[LIBRARIES] = rows[FILES];
}

/* A file's content, in new memory. */
static char *read_text(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    off_t size = lseek(fd, 0, SEEK_END), done = 0;
    char *text = size < 0 ? NULL : calloc(size + 1, 1);
    while (text && done < size) {
        ssize_t got = pread(fd, text + done, size - done, done);
        if (got > 0)
            done += got;
        else if (got == 0 || errno != EINTR)
            break;
    }
    close(fd);
    return text;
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
    const char *slash = strrchr(name, '/'), *suffix = strrchr(name, '.');
    if (slash && suffix > slash) {
        char table[strlen(name) + sizeof ".paths"];
        stpcpy(table, name);
        stpcpy(table + (suffix - name), ".paths");
        char *text = read_text(table);
        table[slash - name + 1] = 0;
        char *folder = realpath(table, NULL);
        if (text && folder)
            parse(text, folder, table);
        free(text);
        free(folder);
    }
    errno = before;
}
