/* The wrappers of ftw and nftw. The caller's function gets paths that start with the one that it gave.

   The real function walks each tree that lies in one place. For a merged folder it only examines the folder itself,
   since the status must have the layout that the caller expects, and the entries are then walked one by one. */
#include <ftw.h>
#include <pthread.h>

#ifndef FTW_ACTIONRETVAL
enum { FTW_ACTIONRETVAL = 0, FTW_SKIP_SUBTREE = 2, FTW_SKIP_SIBLINGS = 3 };
#endif

struct request {
    function *real;
    int (*report)(const char *, const void *, int, struct FTW *);
    long open_folders;
    int flags, is_nftw;
};

struct walk {
    const struct request *request;
    /* The root as the caller knows it, its level, and its length there and in the paths that are walked. */
    const char *given;
    int level;
    size_t given_length, real_length;
    int is_merged;
    /* What came of the root. */
    int result;
};

/* The real function passes on no context. A thread-local variable could need a newer loader than the wheel does. */
static long thread_key(void)
{
    return (long)pthread_self() | 1;
}

static int asks_to(const struct request *request, int result, int action)
{
    return request->flags & FTW_ACTIONRETVAL && result == action;
}

static int walk_tree(const struct request *request, const char *given, int level);

static int walk_merged(const struct walk *walk, const char *path, const void *status, struct FTW *position)
{
    const struct request *request = walk->request;
    int result = request->flags & FTW_DEPTH ? 0 : request->report(path, status, FTW_D, position);
    if (result)
        return asks_to(request, result, FTW_SKIP_SUBTREE) ? 0 : result;
    void *folder = open_folder(path);
    if (!folder)
        return -1;
    for (const char *entry; !result && (entry = read_folder(folder));) {
        const char *name = entry + DIRENT64;
        char child[walk->given_length + strlen(name) + 2];
        stpcpy(stpcpy(copy_start(child, path, walk->given_length), "/"), name);
        if (!is_dot_or_dots(name))
            result = walk_tree(request, child, walk->level + 1);
    }
    close_folder(folder);
    if (asks_to(request, result, FTW_SKIP_SIBLINGS))
        result = 0;
    return !result && request->flags & FTW_DEPTH ? request->report(path, status, FTW_DP, position) : result;
}

static int visit(const char *real_path, const void *status, int type, struct FTW *real_position)
{
    struct walk *walk = recall(thread_key());
    const char *rest = real_path + walk->real_length;
    char path[walk->given_length + strlen(rest) + 1];
    stpcpy(copy_start(path, walk->given, walk->given_length), rest);
    struct FTW position = {.base = length_without_last_slashes(path), .level = walk->level};
    while (position.base && path[position.base - 1] != '/')
        position.base--;
    if (walk->request->is_nftw)
        position.level += real_position->level;
    int result = walk->is_merged && type == FTW_D ? walk_merged(walk, path, status, &position)
                                                  : walk->request->report(path, status, type, &position);
    /* The caller's function may have left a walk of its own by longjmp or an exception. */
    remember(thread_key(), walk);
    if (position.level == walk->level)
        walk->result = result;
    return walk->is_merged ? 1 : result;
}

/* As the real function, except that FTW_SKIP_SIBLINGS for the root is returned. */
static int walk_tree(const struct request *request, const char *given, int level)
{
    REDIRECTED(path, given);
    struct merged *merged = merge(given);
    struct walk walk = {request, given, level, 0, 0, merged != NULL, 0}, *outer = recall(thread_key());
    free_merged(merged);
    if (!level && path == given && !walk.is_merged)
        return request->real((long)given, request->report, request->open_folders, (long)request->flags);
    walk.given_length = length_without_last_slashes(given);
    walk.real_length = length_without_last_slashes(path);
    if (!remember(thread_key(), &walk))
        return -1;
    long flags = walk.is_merged ? request->flags & ~(FTW_DEPTH | FTW_ACTIONRETVAL) : request->flags;
    int result = request->real((long)path, visit, request->open_folders, flags);
    if (outer)
        remember(thread_key(), outer);
    else
        forget(thread_key());
    if (walk.is_merged ? result == 1 : !result && asks_to(request, walk.result, FTW_SKIP_SIBLINGS))
        result = walk.result;
    return asks_to(request, result, FTW_SKIP_SUBTREE) ? 0 : result;
}

SHARED long call_ftw(function *real, long *arguments, int position, int is_nftw)
{
    struct request request = {real, NULL, arguments[2], is_nftw ? arguments[3] : 0, is_nftw};
    request.report = (int (*)(const char *, const void *, int, struct FTW *))arguments[1];
    int result = walk_tree(&request, (const char *)arguments[position], 0);
    return asks_to(&request, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}
