/* The wrapper of glob. It matches against the merged listings, and its results keep the caller's spelling. */
#include <glob.h>
#include <sys/stat.h>

/* A path's type, which is all that glob asks of stat, or 0. Old glibc has no symbol for stat. */
SHARED mode_t type_of(const char *given, int follows_links)
{
    REDIRECTED(path, given);
    char as_folder[strlen(path) + 2];
    if (!follows_links && is_symlink(path))
        return S_IFLNK;
    if (access(path, F_OK))
        return 0;
    return error_at(join(as_folder, path, ""), F_OK) ? S_IFREG : S_IFDIR;
}

#ifdef __GLIBC__
/* glibc's glob can be told to look through our functions. */

_Static_assert(offsetof(struct stat, st_mode) == offsetof(struct stat64, st_mode), "one function fills both");

static int examine_target(const char *path, struct stat *status)
{
    return (status->st_mode = type_of(path, 1)) ? 0 : -1;
}

static int examine_link(const char *path, struct stat *status)
{
    return (status->st_mode = type_of(path, 0)) ? 0 : -1;
}

/* On a 32-bit processor readdir fails for large inode numbers, where glob does not. Both structures end in the type and
   the name, and of the rest glob asks only that the inode is not 0. */
static struct dirent *read_entry(void *folder)
{
    char *large = read_folder(folder);
    struct dirent *entry = large ? (struct dirent *)(large + DIRENT64 - DIRENT) : NULL;
    if (entry)
        entry->d_ino = 1;
    return entry;
}

static struct dirent *read_large_entry(void *folder)
{
    return (struct dirent *)read_folder(folder);
}

SHARED long call_glob(function *real, long *arguments, int position, int name_offset)
{
    glob_t *found = (glob_t *)arguments[3];
    if (!found || arguments[1] & GLOB_ALTDIRFUNC || !room_for((const char *)arguments[position], FILES))
        return pass_on(real, arguments);
    found->gl_opendir = open_folder;
    found->gl_readdir = name_offset == DIRENT64 ? read_large_entry : read_entry;
    found->gl_closedir = close_folder;
    found->gl_stat = examine_target;
    found->gl_lstat = examine_link;
    arguments[1] |= GLOB_ALTDIRFUNC;
    long result = pass_on(real, arguments);
    found->gl_flags &= ~GLOB_ALTDIRFUNC;
    return result;
}

#else
/* musl's cannot, so the pattern is matched here. */
#include <fnmatch.h>

struct search {
    function *real;
    int flags, (*on_error)(const char *, int);
    glob_t *found;
    size_t matches;
    char path[PATH_MAX + 1];
};

/* globfree must be able to free the result, so glob itself allocates it: for a pattern that matches nothing. */
static int add_match(struct search *search, size_t length)
{
    if (!type_of(search->path, 0))
        return 0;
    if (search->flags & GLOB_MARK && search->path[length - 1] != '/' && type_of(search->path, 1) == S_IFDIR)
        strcpy(search->path + length++, "/");
    char blank[length + 1];
    memset(blank, 1, length);
    blank[length] = 0;
    long flags = GLOB_NOCHECK | (search->flags & (GLOB_APPEND | GLOB_DOOFFS)) | (search->matches ? GLOB_APPEND : 0);
    int error = search->real((long)blank, flags, 0L, search->found);
    if (!error) {
        size_t skipped = flags & GLOB_DOOFFS ? search->found->gl_offs : 0;
        strcpy(search->found->gl_pathv[skipped + search->found->gl_pathc - 1], search->path);
        search->matches++;
    }
    return error;
}

/* Match the rest of a pattern under the first `length` bytes of the path. */
static int expand(struct search *search, size_t length, const char *pattern)
{
    size_t plain = strcspn(pattern, "*?[\\");
    while (pattern[plain] && plain && pattern[plain - 1] != '/')
        plain--;
    if (length + plain >= PATH_MAX)
        return 0;
    length = copy_start(search->path + length, pattern, plain) - search->path;
    if (!*(pattern += plain))
        return add_match(search, length);
    void *folder = open_folder(search->path);
    if (!folder && errno == ENOTDIR)
        return 0;
    if (!folder) {
        int stops = (search->on_error && search->on_error(search->path, errno)) || search->flags & GLOB_ERR;
        return stops ? GLOB_ABORTED : 0;
    }
    char part[strcspn(pattern, "/") + 1];
    copy_start(part, pattern, sizeof part - 1);
    int flags = (search->flags & GLOB_NOESCAPE ? FNM_NOESCAPE : 0) | (search->flags & GLOB_PERIOD ? 0 : FNM_PERIOD);
    int error = 0;
    for (const char *entry; !error && (entry = read_folder(folder));) {
        const char *name = entry + DIRENT64, *rest = pattern + sizeof part - 1;
        /* With GLOB_PERIOD, a wildcard for a folder does not match . and .. */
        if (*rest && search->flags & GLOB_PERIOD && is_dot_or_dots(name) && part[0] != '.')
            continue;
        if (length + strlen(name) < PATH_MAX && !fnmatch(part, name, flags))
            error = expand(search, stpcpy(search->path + length, name) - search->path, rest);
    }
    close_folder(folder);
    return error;
}

static int compare_paths(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

SHARED long call_glob(function *real, long *arguments, int position, int name_offset)
{
    (void)name_offset;
    const char *pattern = (const char *)arguments[position];
    struct search *search = room_for(pattern, FILES) ? calloc(1, sizeof *search) : NULL;
    if (!search)
        return pass_on(real, arguments);
    int flags = search->flags = arguments[1];
    glob_t *found = search->found = (glob_t *)arguments[3];
    search->real = real;
    search->on_error = (int (*)(const char *, int))arguments[2];
    int error = expand(search, 0, pattern);
    size_t matches = search->matches;
    free(search);
    if (!matches) {
        /* The real one fills in the empty result. */
        arguments[1] &= ~GLOB_ERR;
        arguments[2] = 0;
        int result = pass_on(real, arguments);
        return error ? error : result;
    }
    char **end = found->gl_pathv + (flags & GLOB_DOOFFS ? found->gl_offs : 0) + found->gl_pathc;
    if (!(flags & GLOB_NOSORT))
        qsort(end - matches, matches, sizeof *end, compare_paths);
    return error;
}
#endif
