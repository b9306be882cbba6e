/* All that the runtime asks of the system beyond ISO C: libraries, files and threads. */
#ifndef CLTUNE_PLATFORM_PART
#define CLTUNE_PLATFORM_PART

#include "runtime/base.h"

/* NULL stands for the program itself. After a failure, `library_error` gives the reason or NULL. */
INTERNAL void *open_library(const char *path);
INTERNAL const char *library_error(void);
INTERNAL void *find_symbol(void *library, const char *name);
/* Takes the address of a function pointer, and returns whether it now points to one. */
INTERNAL int set_function(void *function, void *address);

INTERNAL int is_absent(const char *path);
/* With its parents. Another thread or process may be making them too. */
INTERNAL void make_directory(char *path);
/* A reader finds the old content or the new. After a failure that is the old. */
INTERNAL void replace_file(const char *path, const Bytes *content);

/* The only state that runtimes share. */
typedef enum { DRIVER_LOCK, BUILDS_LOCK, LOCK_COUNT } Lock;
INTERNAL void take_lock(Lock lock);
INTERNAL void release_lock(Lock lock);

#define MAX_THREADS 4 /* a compiler may take hundreds of megabytes in each */
#define COMPILER_STACK (8 << 20) /* what a first thread has on Linux; Android and Windows give others 1 MB */
INTERNAL unsigned count_cores(void);
/* Calls `work` with the first item on this thread and with each other on its own, and waits for all. An item for which
 * no thread starts is left out. */
INTERNAL void run_together(void *(*work)(void *item), void *const *items, unsigned count);

#endif
