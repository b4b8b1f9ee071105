/* fmemopen as glibc has had it since 2.22. The older version, which a new glibc keeps too, takes the buffer for text:
   it measures it with strnlen, and puts a zero after every write. */
#include "shim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct memory {
    char *bytes;
    /* The contents are the first `length` bytes of the `room` that there is. */
    size_t room, length, position;
    int appends;
    /* The buffer, where the caller gave none. */
    char own[];
};

static size_t least(size_t one, size_t other) { return one < other ? one : other; }

static ssize_t read_memory(void *cookie, char *to, size_t size)
{
    struct memory *memory = cookie;
    size = least(size, memory->length - least(memory->position, memory->length));
    memcpy(to, memory->bytes + memory->position, size);
    memory->position += size;
    return size;
}

static ssize_t write_memory(void *cookie, const char *from, size_t size)
{
    struct memory *memory = cookie;
    size_t start = memory->appends ? memory->length : memory->position, free = memory->room - start;
    int wants_zero = !size || from[size - 1];
    if (size > free && memory->position + wants_zero >= memory->room) {
        errno = ENOSPC;
        return 0;
    }
    size = least(size, free);
    memcpy(memory->bytes + start, from, size);
    memory->position = start + size;
    if (memory->position <= memory->length)
        return size;
    /* Contents that have grown end in a zero. In a full buffer it takes the last byte's place, unless appending. */
    memory->length = memory->position;
    if (wants_zero && (memory->length < memory->room || !memory->appends))
        memory->bytes[least(memory->length, memory->room - 1)] = 0;
    return size;
}

static int seek_memory(void *cookie, off64_t *offset, int whence)
{
    struct memory *memory = cookie;
    size_t position = *offset + (whence == SEEK_CUR ? memory->position : whence == SEEK_END ? memory->length : 0);
    if (position > memory->room)
        return fail(EINVAL);
    *offset = memory->position = position;
    return 0;
}

static int close_memory(void *cookie)
{
    free(cookie);
    return 0;
}

FILE *wheelfix_fmemopen(char *bytes, size_t room, const char *mode)
{
    if (bytes ? room > -(uintptr_t)bytes : room > PTRDIFF_MAX) {
        errno = bytes ? EINVAL : ENOMEM;
        return NULL;
    }
    struct memory *memory = calloc(1, sizeof *memory + (bytes ? 0 : room));
    if (!memory)
        return NULL;
    memory->bytes = bytes ? bytes : memory->own;
    memory->room = room;
    memory->appends = mode[0] == 'a';
    if (mode[0] == 'r')
        memory->length = room;
    else if (memory->appends)
        memory->position = memory->length = strnlen(memory->bytes, room);
    else if (mode[0] == 'w' && mode[1] == '+' && room)
        memory->bytes[0] = 0;
    cookie_io_functions_t functions = {read_memory, write_memory, seek_memory, close_memory};
    FILE *stream = fopencookie(memory, mode, functions);
    if (!stream)
        free(memory);
    return stream;
}
