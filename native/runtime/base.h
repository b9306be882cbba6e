/* What every part of the runtime starts with. */
#ifndef CLTUNE_BASE_PART
#define CLTUNE_BASE_PART

#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include "cltune.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Marks what the parts share. It is static where they are joined. */
#ifndef INTERNAL
#define INTERNAL
#endif

#define DIGITS "0123456789"
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TRY(call) \
    do { \
        const cltune_status failed_with = (call); \
        if (failed_with) return failed_with; \
    } while (0)

typedef struct {
    char *data; /* followed by a zero byte */
    size_t size, capacity;
    int failed; /* for lack of memory, after which appending does nothing */
} Bytes;

/* ---- bytes.c ---- */

INTERNAL int reserve(Bytes *bytes, size_t more);
/* Adds room for `size` bytes, and gives its address or NULL. */
INTERNAL char *extend(Bytes *bytes, size_t size);
INTERNAL void append(Bytes *bytes, const void *data, size_t size);
INTERNAL void append_text(Bytes *bytes, const char *text);
INTERNAL void clear(Bytes *bytes);
INTERNAL int starts_with(const char *text, const char *start);
INTERNAL void append_number(Bytes *bytes, const char *before, size_t number);

#endif
