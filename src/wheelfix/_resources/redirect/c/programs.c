/* The wrappers of calls that start a program. Shipped paths are swapped in its arguments too, and in a shell's
   command, since a program of the user's system is not redirected.

   Nothing here allocates, so exec stays safe after vfork and in a signal handler. */
#include <stdarg.h>

/* Text is written twice: without room to measure it, and then into a buffer of that size. */
struct text {
    char *start;
    size_t size, used;
    int swaps;
};

/* The state of a shell's parser is one of these, or the quotation mark that is open. */
enum { NO_SHELL = 0, UNQUOTED = ' ' };

static void put(struct text *text, const char *letters, size_t length)
{
    for (size_t n = 0; n < length; n++, text->used++)
        if (text->used < text->size)
            text->start[text->used] = letters[n];
}

/* The wheel may be installed in a folder whose name is syntax to a shell. */
static void put_quoted(struct text *text, char letter, int state)
{
    if (state == '\'' && letter == '\'')
        put(text, "'\\''", 4);
    else if ((state == '"' && strchr("\"$`\\", letter)) || (state == UNQUOTED && letter == '\''))
        put(text, (char[]){'\\', letter}, 2);
    else if (state == UNQUOTED && strchr(" \t\n!\"#$&()*;<>?[\\]`{|}~", letter))
        put(text, (char[]){'\'', letter, '\''}, 3);
    else
        put(text, &letter, 1);
}

/* If the first `length` bytes of `word` are a shipped path, put the copy's and return that length. */
static size_t put_shipped(struct text *text, const char *word, size_t length, int state)
{
    if (length >= PATH_MAX)
        return 0;
    char path[length + 1];
    copy_start(path, word, length);
    size_t room = room_for(path, FILES);
    char buffer[room + 1];
    if (!room || redirect(path, FILES, buffer) != IN_WHEEL)
        return 0;
    for (const char *letter = buffer; *letter; letter++)
        put_quoted(text, *letter, state);
    text->swaps++;
    return length;
}

/* The same for the path that starts a word of a command. Of one with a wildcard or a variable, the folder counts. */
static size_t put_shipped_word(struct text *text, const char *word, int state)
{
    size_t length = 0;
    if (state != UNQUOTED)
        length = put_shipped(text, word, strcspn(word, state == '"' ? "\"$`\\" : "'"), state);
    if (length)
        return length;
    length = strcspn(word, " \t\n\"'&();<>|`$*?[\\");
    if (word[length] && strchr("$*?[\\", word[length]))
        while (word[length - 1] != '/')
            length--;
    return put_shipped(text, word, length, state);
}

static void put_command(struct text *text, const char *command)
{
    int state = UNQUOTED, is_output = 0;
    for (const char *at = command; *at;) {
        int starts_word = at == command || strchr(" \t\n\"'&(;<=|`", at[-1]);
        size_t length = *at == '/' && starts_word && !is_output ? put_shipped_word(text, at, state) : 0;
        if (!length) {
            /* Shipped files are read-only, so the file after > stays as it is. */
            is_output = (*at == '>' && state == UNQUOTED) || (is_output && strchr(" \t\"'", *at));
            if (state == UNQUOTED ? *at == '"' || *at == '\'' : *at == state)
                state = state == UNQUOTED ? *at : UNQUOTED;
            length = *at == '\\' && state != '\'' && at[1] ? 2 : 1;
            put(text, at, length);
        }
        at += length;
    }
    put(text, "", 1);
}

/* For system and popen. */
SHARED long call_shell(function *real, long *arguments, int position, int unused)
{
    (void)unused;
    const char *command = (const char *)arguments[position];
    struct text measured = {NULL, 0, 0, 0};
    if (command)
        put_command(&measured, command);
    if (!measured.swaps)
        return pass_on(real, arguments);
    char buffer[measured.used];
    struct text text = {buffer, sizeof buffer, 0, 0};
    put_command(&text, command);
    if (text.used <= text.size)
        arguments[position] = (long)buffer;
    return pass_on(real, arguments);
}

static int is_shell(const char *program)
{
    const char *name = strrchr(program, '/') ? strrchr(program, '/') + 1 : program;
    return !strcmp(name, "sh") || !strcmp(name, "bash") || !strcmp(name, "dash");
}

/* Put an argument if it changes: it is a path, an option such as --data=PATH, or a shell's command. */
static int put_argument(struct text *text, const char *program, char *const *words, size_t n)
{
    size_t used = text->used;
    int swaps = text->swaps;
    const char *word = words[n], *path = *word == '-' && strchr(word, '=') ? strchr(word, '=') + 1 : word;
    if (!strcmp(words[n - 1], "-c") && is_shell(program)) {
        put_command(text, word);
    } else if (*path == '/') {
        put(text, word, path - word);
        put_shipped(text, path, strlen(path), NO_SHELL);
        put(text, "", 1);
    }
    if (text->swaps == swaps)
        text->used = used;
    return text->swaps != swaps;
}

SHARED long call_exec(function *real, long *arguments, int position, int words_at)
{
    const char *program = (const char *)arguments[position];
    char *const *words = (char *const *)arguments[words_at];
    struct text measured = {NULL, 0, 0, 0};
    size_t count = 1;
    for (; program && words && words[0] && words[count]; count++)
        put_argument(&measured, program, words, count);
    if (!measured.swaps)
        return call_with_path(real, arguments, position, NEVER);
    char buffer[measured.used], *swapped[count + 1];
    struct text text = {buffer, sizeof buffer, 0, 0};
    swapped[0] = words[0];
    swapped[count] = NULL;
    for (size_t n = 1; n < count; n++) {
        size_t start = text.used;
        swapped[n] = put_argument(&text, program, words, n) && text.used <= text.size ? buffer + start : words[n];
    }
    arguments[words_at] = (long)swapped;
    return call_with_path(real, arguments, position, NEVER);
}

/* execl, execlp and execle are `real` with the arguments spelt out. */
SHARED int call_exec_list(function *real, const char *path, char *first, va_list *list, int has_environment)
{
    va_list again;
    va_copy(again, *list);
    size_t count = 0;
    for (char *word = first; word; word = va_arg(again, char *))
        count++;
    va_end(again);
    char *words[count + 1];
    words[0] = first;
    for (size_t n = 1; n <= count; n++)
        words[n] = va_arg(*list, char *);
    long arguments[6] = {(long)path, (long)words, has_environment ? (long)va_arg(*list, char **) : 0};
    return call_exec(real, arguments, 0, 1);
}

/* Here `real` is the function that takes an array, and `symbol` goes unused. */
#define WRAP_EXEC_LIST(name, symbol, call, position, real)                               \
    EXPORTED int name(const char *path, char *first, ...)                                \
    {                                                                                    \
        va_list list;                                                                    \
        va_start(list, first);                                                           \
        int result = call(AS_FUNCTION(real), path, first, &list, !strcmp(#real, "execve")); \
        va_end(list);                                                                    \
        return result;                                                                   \
    }
