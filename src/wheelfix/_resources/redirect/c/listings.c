/* A folder that several real ones stand for lists the entries of them all: the wheel's first, then the user's.

   The caller holds the real handle of the first, so a function that has no wrapper still works on it. */
#include <dirent.h>

/* Where the name is in an entry. The two differ on glibc's 32-bit processors. */
enum { DIRENT = offsetof(struct dirent, d_name), DIRENT64 = 19, BARE_NAME = 0 };

struct layer {
    char *path;
    enum place place;
    long handle;
};

struct merged {
    /* As the caller would name it. */
    char *path;
    /* For a listing: the layer being read, the entries so far, those that seekdir skips, and the key of its dirfd. */
    int current;
    long position, skipped, fd_key;
    int count;
    struct layer layers[];
};

/* What belongs to a caller's handle. Slots are reused and never freed, so that a search needs no lock. */
static struct slot {
    struct slot *next;
    long key;
    void *value;
} *slots;

SHARED struct slot *slot_of(long key)
{
    struct slot *slot = __atomic_load_n(&slots, __ATOMIC_ACQUIRE);
    while (slot && __atomic_load_n(&slot->key, __ATOMIC_ACQUIRE) != key)
        slot = slot->next;
    return slot;
}

SHARED void *recall(long key)
{
    struct slot *slot = key ? slot_of(key) : NULL;
    return slot ? slot->value : NULL;
}

SHARED void forget(long key)
{
    struct slot *slot = key ? slot_of(key) : NULL;
    if (slot) {
        slot->value = NULL;
        __atomic_store_n(&slot->key, 0, __ATOMIC_RELEASE);
    }
}

/* Return 0 where there is no memory. */
SHARED int remember(long key, void *value)
{
    struct slot *slot = slot_of(key);
    while (!slot && (slot = slot_of(0)))
        if (!__sync_bool_compare_and_swap(&slot->key, 0, key))
            slot = NULL;
    if (!slot) {
        if (!(slot = calloc(1, sizeof *slot)))
            return 0;
        slot->key = key;
        do
            slot->next = __atomic_load_n(&slots, __ATOMIC_RELAXED);
        while (!__sync_bool_compare_and_swap(&slots, slot->next, slot));
    }
    slot->value = value;
    return 1;
}

SHARED void free_merged(struct merged *merged)
{
    if (!merged)
        return;
    for (int n = 0; n < merged->count; n++)
        free(merged->layers[n].path);
    free(merged->path);
    free(merged);
}

/* Tell whether there is a folder to list. It is added unless a symlink has led to it before. */
SHARED int add_layer(struct merged *merged, const char *path, enum place place)
{
    char as_folder[strlen(path) + 2];
    if (error_at(join(as_folder, path, ""), R_OK))
        return 0;
    char *resolved = realpath(as_folder, NULL);
    for (int n = 0; resolved && n < merged->count; n++) {
        if (!strcmp(merged->layers[n].path, resolved)) {
            free(resolved);
            return 1;
        }
    }
    if (resolved)
        merged->layers[merged->count++] = (struct layer){resolved, place, 0};
    return 1;
}

/* The folders that stand for `path`, or NULL where a plain call on the redirected path shows all there is. */
SHARED struct merged *merge(const char *path)
{
    size_t room = room_for(path, FILES), matches = 0;
    if (!room)
        return NULL;
    char normal[strlen(path) + 1], buffer[room];
    normalise(path, normal);
    for (const struct row *row = rows[FILES]; row; row = row->next)
        matches += apply_row(row, normal, buffer);
    if (!matches)
        return NULL;
    int before = errno, has_users = 0;
    struct merged *merged = calloc(1, sizeof *merged + (matches + 1) * sizeof(struct layer));
    if (merged && (merged->path = strndup(normal, length_without_last_slashes(normal)))) {
        const struct row *row = rows[FILES];
        for (; row && row->place != PARENT; row = row->next)
            if (apply_row(row, normal, buffer) && add_layer(merged, buffer, row->place))
                has_users |= row->place == ON_SYSTEM;
        /* The user's places replace a build's own folder, which anyone might have created on this machine. */
        if (!has_users)
            add_layer(merged, path, UNCHANGED);
        for (; row; row = row->next)
            if (apply_row(row, normal, buffer))
                add_layer(merged, buffer, row->place);
    }
    if (merged && merged->count < 2 && merged->layers[0].place != PARENT) {
        free_merged(merged);
        merged = NULL;
    }
    errno = before;
    return merged;
}

SHARED int is_symlink(const char *path)
{
    char letter;
    int before = errno, found = readlink(path, &letter, 1) == 1;
    errno = before;
    return found;
}

SHARED int holds(const char *folder, const char *name)
{
    char path[strlen(folder) + strlen(name) + 2];
    return !error_at(join(path, folder, name), F_OK) || is_symlink(path);
}

SHARED int is_dot_or_dots(const char *name)
{
    return !strcmp(name, ".") || !strcmp(name, "..");
}

/* Tell whether an entry of this layer is to be shown: it is in no earlier one or, with a `step` of 1, no later one. */
SHARED int shows(const struct merged *merged, int layer, int step, const char *name)
{
    for (int n = layer + step; n >= 0 && n < merged->count; n += step)
        if (holds(merged->layers[n].path, name))
            return 0;
    if (merged->layers[layer].place != PARENT || is_dot_or_dots(name))
        return 1;
    /* The folder that stands for a parent may hold other things too. */
    char path[strlen(merged->path) + strlen(name) + 2];
    join(path, merged->path, name);
    REDIRECTED(target, path);
    return !error_at(target, F_OK);
}

/* Open the layers after the first, whose handle this is. `real` is opendir, or g_dir_open without its last two. */
SHARED long open_layers(struct merged *merged, long handle, function *real)
{
    int before = errno;
    if (handle && merged && remember(handle, merged)) {
        merged->layers[0].handle = handle;
        for (int n = 1; n < merged->count; n++)
            merged->layers[n].handle = real((long)merged->layers[n].path, 0L, 0L);
    } else {
        /* A file that is not redirected may have closed an earlier listing with this address. */
        forget(handle);
        free_merged(merged);
    }
    errno = before;
    return handle;
}

SHARED long call_opendir(function *real, long *arguments, int position, enum writes writes)
{
    struct merged *merged = merge((const char *)arguments[position]);
    if (merged)
        arguments[position] = (long)merged->layers[0].path;
    return open_layers(merged, merged ? pass_on(real, arguments) : call_with_path(real, arguments, 0, writes), real);
}

/* The merged folder whose first layer is open as `fd`. Only the kernel still knows its path. */
SHARED struct merged *merge_open_folder(int fd)
{
    char link[32] = "/proc/self/fd/", *digit = link + strlen(link), *target = malloc(PATH_MAX);
    for (int rest = fd; rest > 9; rest /= 10)
        digit++;
    for (int rest = fd; *digit != '/'; rest /= 10)
        *digit-- = '0' + rest % 10;
    ssize_t length = target ? readlink(link, target, PATH_MAX - 1) : -1;
    struct merged *merged = NULL;
    for (const struct row *row = rows[FILES]; row && length > 0 && !merged; row = row->next) {
        target[length] = 0;
        const char *rest = row->place == IN_WHEEL ? rest_after(target, row->to, strlen(row->to)) : NULL;
        if (!rest)
            continue;
        char path[row->from_length + strlen(rest) + 1];
        stpcpy(stpcpy(path, row->from), rest);
        if ((merged = merge(path)) && strcmp(merged->layers[0].path, target)) {
            free_merged(merged);
            merged = NULL;
        }
    }
    free(target);
    return merged;
}

/* A descriptor's key is negative, and so is no handle's. */
SHARED long note_descriptor(long handle, long fd)
{
    struct merged *merged = recall(handle);
    if (merged && (int)fd >= 0)
        remember(merged->fd_key = ~(long)(int)fd, merged);
    return fd;
}

SHARED long call_fdopendir(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    long handle = pass_on(real, arguments);
    if (handle) {
        int before = errno;
        open_layers(merge_open_folder(arguments[position]), handle, AS_FUNCTION(opendir));
        note_descriptor(handle, arguments[position]);
        errno = before;
    }
    return handle;
}

SHARED long call_dirfd(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    return note_descriptor(arguments[position], pass_on(real, arguments));
}

/* For openat and its kin. A name in a merged listing may be in any layer, while the descriptor is the first one's. */
SHARED long call_at(function *real, long *arguments, int position, enum writes writes)
{
    int fd = arguments[position - 1];
    const struct merged *merged = fd >= 0 ? recall(~(long)fd) : NULL;
    const char *name = (const char *)arguments[position];
    if (!merged || !name || !*name || *name == '/' || strnlen(name, PATH_MAX) == PATH_MAX)
        return call_with_path(real, arguments, position, writes);
    char path[strlen(merged->path) + strlen(name) + 2];
    arguments[position] = (long)join(path, merged->path, name);
    return call_with_path(real, arguments, position, writes);
}

/* `result_at` is 0, or for readdir_r the argument that takes the entry. */
SHARED long call_readdir(function *real, long *arguments, int result_at, int name_offset)
{
    struct merged *merged = recall(arguments[0]);
    if (!merged)
        return pass_on(real, arguments);
    for (; merged->current < merged->count; merged->current++) {
        while ((arguments[0] = merged->layers[merged->current].handle)) {
            long result = pass_on(real, arguments);
            if (result_at && (int)result)
                return result;
            const char *entry = result_at ? *(char **)arguments[result_at] : (char *)result;
            if (!entry)
                break;
            if (shows(merged, merged->current, -1, entry + name_offset) && merged->position++ >= merged->skipped)
                return result;
        }
    }
    if (result_at)
        *(char **)arguments[result_at] = NULL;
    return 0;
}

/* For rewinddir, and with `seeks` for seekdir. A position in a merged listing is a number of entries. */
SHARED long call_rewinddir(function *real, long *arguments, int position, int seeks)
{
    struct merged *merged = recall(arguments[position]);
    if (!merged)
        return pass_on(real, arguments);
    for (int n = 0; n < merged->count; n++)
        if (merged->layers[n].handle)
            (seeks ? AS_FUNCTION(rewinddir) : real)(merged->layers[n].handle);
    merged->current = merged->position = 0;
    merged->skipped = seeks ? arguments[1] : 0;
    return 0;
}

SHARED long call_telldir(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    const struct merged *merged = recall(arguments[position]);
    if (!merged)
        return pass_on(real, arguments);
    return merged->position > merged->skipped ? merged->position : merged->skipped;
}

SHARED long call_closedir(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    struct merged *merged = recall(arguments[position]);
    if (merged) {
        int before = errno;
        forget(arguments[position]);
        forget(merged->fd_key);
        for (int n = 1; n < merged->count; n++)
            if (merged->layers[n].handle)
                real(merged->layers[n].handle);
        free_merged(merged);
        errno = before;
    }
    return pass_on(real, arguments);
}

/* After the path come the place for the list, the filter and the comparison. */
SHARED long call_scandir(function *real, long *arguments, int position, int name_offset)
{
    struct merged *merged = merge((const char *)arguments[position]);
    if (!merged)
        return call_with_path(real, arguments, position, NEVER);
    char ***result = (char ***)arguments[position + 1], **all = NULL, **some;
    int (*compare)(const void *, const void *) = (int (*)(const void *, const void *))arguments[position + 3];
    int total = 0, before = errno, error = 0;
    arguments[position + 1] = (long)&some;
    arguments[position + 3] = 0;
    for (int layer = 0; layer < merged->count && !error; layer++) {
        arguments[position] = (long)merged->layers[layer].path;
        int number = pass_on(real, arguments);
        char **grown = number < 0 ? NULL : realloc(all, (total + number + 1) * sizeof *all);
        error = grown ? 0 : errno;
        all = grown ? grown : all;
        for (int n = 0; n < number; n++) {
            if (grown && shows(merged, layer, -1, some[n] + name_offset))
                all[total++] = some[n];
            else
                free(some[n]);
        }
        free(number < 0 ? NULL : some);
    }
    free_merged(merged);
    if (error) {
        while (total)
            free(all[--total]);
        free(all);
    } else {
        if (compare)
            qsort(all, total, sizeof *all, compare);
        *result = all;
    }
    errno = error ? error : before;
    return error ? -1 : total;
}

/* The same listings, for the other parts. */

SHARED void *open_folder(const char *path)
{
    long arguments[6] = {(long)path};
    return (void *)call_opendir(AS_FUNCTION(opendir), arguments, 0, NEVER);
}

#ifndef __GLIBC__
#define readdir64 readdir
#endif

/* A struct dirent64. */
SHARED char *read_folder(void *folder)
{
    long arguments[6] = {(long)folder};
    return (char *)call_readdir(AS_FUNCTION(readdir64), arguments, 0, DIRENT64);
}

SHARED void close_folder(void *folder)
{
    long arguments[6] = {(long)folder};
    call_closedir(AS_FUNCTION(closedir), arguments, 0, 0);
}
