/* The wrappers of those functions of libstdc++ that take a path as an object, and open it for their caller. */

/* A std::string of the C++11 ABI, and after it the rest of a std::filesystem::path. */
struct path_object {
    const char *text;
    size_t length;
    size_t capacity[16 / sizeof(size_t)];
    void *components;
};

/* In both of libstdc++'s ABIs a string starts with a pointer to its text, which is all that a stream takes from it. */
SHARED long call_with_string(function *real, long *arguments, int position, enum writes writes)
{
    const char *path = *(const char **)arguments[position];
    size_t room = room_for(path, FILES);
    if (!room)
        return pass_on(real, arguments);
    char buffer[room];
    struct path_object string;
    if ((path = substitute(path, buffer, writes, arguments[position + 1]))) {
        string = (struct path_object){path, strlen(path), {strlen(path)}, NULL};
        arguments[position] = (long)&string;
    }
    return finish(pass_on(real, arguments), path);
}

/* What the functions of std::filesystem return. A processor may return a structure in another way than a number. */
typedef struct { signed char type; unsigned permissions; } file_status;
typedef struct { long long ticks; } file_time;
typedef unsigned long long file_size;
typedef struct path_object file_path;

/* These hand the text to the system, so the caller's components will do. The second parameter is an error code. */
#define WRAP_FILESYSTEM(name, symbol, call, position, type)                          \
    extern type real_##name(const struct path_object *, void *) __asm__(symbol);     \
    EXPORTED type name(const struct path_object *given, void *error)                 \
    {                                                                                \
        REDIRECTED(path, given->text);                                               \
        struct path_object swapped = {path, strlen(path), {strlen(path)}, given->components}; \
        return real_##name(path == given->text ? given : &swapped, error);           \
    }

/* Every libstdc++ that has the directory iterators has these. */
extern void split_path(struct path_object *) __asm__("_ZNSt10filesystem7__cxx114path14_M_split_cmptsEv")
    __attribute__((weak));
extern void free_components(void *, void *) __asm__("_ZNKSt10filesystem7__cxx114path5_List13_Impl_deleterclEPNS2_5_ImplE")
    __attribute__((weak));

/* Swap `count` paths in a row. A directory iterator or a copy builds other paths on one, so each needs components of
   its own. */
SHARED long call_with_path_objects(function *real, long *arguments, int position, int count)
{
    if (!count)
        return pass_on(real, arguments);
    const char *given = ((struct path_object *)arguments[position])->text;
    REDIRECTED(path, given);
    if (path == given)
        return call_with_path_objects(real, arguments, position + 1, count - 1);
    struct path_object swapped = {path, strlen(path), {strlen(path)}, NULL};
    split_path(&swapped);
    arguments[position] = (long)&swapped;
    long result = call_with_path_objects(real, arguments, position + 1, count - 1);
    free_components(&count, swapped.components);
    return result;
}
