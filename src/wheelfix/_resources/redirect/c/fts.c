/* The wrappers of glibc's fts functions. Each layer of a merged folder is walked as a root of its own, and fts_read
   skips what it has shown in another. While the caller holds an entry, its fts_path is in the caller's spelling. */
#include <sys/types.h>

#include <fts.h>

/* Where fts_info is. The fields up to fts_pathlen are the same in both. */
#if __GLIBC_PREREQ(2, 23)
enum { ENTRY_INFO = offsetof(FTSENT, fts_info), ENTRY64_INFO = offsetof(FTSENT64, fts_info) };
#else
enum { ENTRY_INFO = offsetof(FTSENT, fts_info) };
#endif

struct root {
    struct root *next;
    char *given, *real;
    /* The first layer's root owns this. */
    struct merged *merged;
    int layer;
};

struct tree {
    struct root *roots;
    /* The entry that the caller holds, its real path, and the path in its place. */
    FTSENT *held;
    char *real_path, *given_path;
    unsigned short real_length;
};

static void restore_entry(struct tree *tree)
{
    if (tree && tree->held) {
        tree->held->fts_path = tree->real_path;
        tree->held->fts_pathlen = tree->real_length;
        tree->held = NULL;
    }
}

static void free_tree(struct tree *tree)
{
    for (struct root *root; tree && (root = tree->roots); free(root)) {
        tree->roots = root->next;
        free(root->given);
        free(root->real);
        free_merged(root->layer ? NULL : root->merged);
    }
    free(tree ? tree->given_path : NULL);
    free(tree);
}

/* Add the roots that stand for one of the caller's. Return their number, or 0 where there is no memory. */
static int add_roots(struct tree *tree, const char *given)
{
    REDIRECTED(path, given);
    struct merged *merged = merge(given);
    int count = merged ? merged->count : 1;
    for (int layer = 0; layer < count; layer++) {
        struct root *root = malloc(sizeof *root);
        if (!root) {
            free_merged(layer ? NULL : merged);
            return 0;
        }
        char *real = strdup(merged ? merged->layers[layer].path : path);
        *root = (struct root){tree->roots, strdup(given), real, merged, layer};
        tree->roots = root;
        if (!root->given || !root->real)
            return 0;
    }
    return count;
}

SHARED long call_fts_open(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    struct tree *tree = calloc(1, sizeof *tree);
    size_t count = 0, added = tree != NULL;
    for (char **given = (char **)arguments[position]; added && *given; given++)
        count += added = add_roots(tree, *given);
    char **paths = added ? calloc(count + 1, sizeof *paths) : NULL;
    long handle = 0;
    if (paths) {
        for (const struct root *root = tree->roots; root; root = root->next)
            paths[--count] = root->real;
        arguments[position] = (long)paths;
        handle = pass_on(real, arguments);
    }
    int cause = errno;
    free(paths);
    if (!handle || !remember(handle, tree))
        free_tree(tree);
    errno = cause;
    return handle;
}

/* The root with the longest real path that this one starts with. */
static const struct root *root_of(const struct tree *tree, const char *path)
{
    const struct root *best = NULL;
    for (const struct root *root = tree->roots; root; root = root->next)
        if (rest_after(path, root->real, length_without_last_slashes(root->real)))
            best = best && strlen(best->real) > strlen(root->real) ? best : root;
    return best;
}

/* A folder is left in the last layer that has it, so that all its entries come before that. Above a shipped path the
   wheel's layer is the last, and its files still win. */
static int is_shown(const struct root *root, int info, const char *rest)
{
    const struct merged *merged = root->merged;
    int last_wins = info == FTS_DP || (info != FTS_D && merged->layers[merged->count - 1].place == PARENT);
    return shows(merged, root->layer, last_wins ? 1 : -1, *rest ? rest + 1 : ".");
}

SHARED long call_fts_read(function *real, long *arguments, int position, int info_offset)
{
    struct tree *tree = recall(arguments[position]);
    restore_entry(tree);
    for (;;) {
        FTSENT *entry = (FTSENT *)pass_on(real, arguments);
        const struct root *root = tree && entry ? root_of(tree, entry->fts_path) : NULL;
        if (!root)
            return (long)entry;
        const char *rest = entry->fts_path + length_without_last_slashes(root->real);
        if (root->merged && !is_shown(root, *(unsigned short *)((char *)entry + info_offset), rest))
            continue;
        char *path = strcmp(root->given, root->real) ? malloc(strlen(root->given) + strlen(rest) + 1) : NULL;
        if (path) {
            size_t length = *rest ? length_without_last_slashes(root->given) : strlen(root->given);
            stpcpy(copy_start(path, root->given, length), rest);
            free(tree->given_path);
            *tree = (struct tree){tree->roots, entry, entry->fts_path, path, entry->fts_pathlen};
            entry->fts_path = path;
            entry->fts_pathlen = strlen(path);
        }
        return (long)entry;
    }
}

/* fts_children builds on the real path of the entry that the caller holds. */
SHARED long call_fts_children(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    struct tree *tree = recall(arguments[position]);
    FTSENT *held = tree ? tree->held : NULL;
    restore_entry(tree);
    long children = pass_on(real, arguments);
    if (held) {
        tree->held = held;
        tree->real_path = held->fts_path;
        held->fts_path = tree->given_path;
        held->fts_pathlen = strlen(tree->given_path);
    }
    return children;
}

SHARED long call_fts_close(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    struct tree *tree = recall(arguments[position]);
    restore_entry(tree);
    forget(arguments[position]);
    free_tree(tree);
    return pass_on(real, arguments);
}
