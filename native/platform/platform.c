/* The system's libraries, files and threads, for POSIX. */
#include "platform/platform.h"

/* ISO C has no cast from a symbol's address to a function pointer. */
INTERNAL int set_function(void *function, void *address) {
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

#ifndef _WIN32
#include <dlfcn.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

INTERNAL void *open_library(const char *path) { return dlopen(path, RTLD_LAZY); }

INTERNAL const char *library_error(void) { return dlerror(); }

INTERNAL void *find_symbol(void *library, const char *name) { return dlsym(library, name); }

INTERNAL int is_absent(const char *path) { return access(path, F_OK) && errno == ENOENT; }

INTERNAL void make_directory(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    mkdir(path, 0700);
}

INTERNAL void replace_file(const char *path, const Bytes *content) {
    Bytes draft = {0};
    int file;
    append_text(&draft, path);
    append_text(&draft, ".XXXXXX");
    if (!draft.failed && (file = mkstemp(draft.data)) >= 0) {
        const int whole = write(file, content->data, content->size) == (ssize_t)content->size;
        if (close(file) || !whole || rename(draft.data, path)) unlink(draft.data);
    }
    clear(&draft);
}

static pthread_mutex_t locks[LOCK_COUNT] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

INTERNAL void take_lock(Lock lock) { pthread_mutex_lock(&locks[lock]); }

INTERNAL void release_lock(Lock lock) { pthread_mutex_unlock(&locks[lock]); }

INTERNAL unsigned count_cores(void) {
    const long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (unsigned)count : 1;
}

/* Before 2.34, glibc has these three functions only with -pthread. They are looked up, so a program links without. */
INTERNAL void run_together(void *(*work)(void *), void *const *items, unsigned count) {
    int (*set_stack)(pthread_attr_t *, size_t), (*join)(pthread_t, void **) = NULL;
    int (*create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    void *program = open_library(NULL);
    pthread_t threads[MAX_THREADS];
    pthread_attr_t attributes;
    unsigned started = 1;
    if (set_function(&set_stack, find_symbol(program, "pthread_attr_setstacksize")) &&
        set_function(&create, find_symbol(program, "pthread_create")) &&
        set_function(&join, find_symbol(program, "pthread_join")) && !pthread_attr_init(&attributes)) {
        set_stack(&attributes, COMPILER_STACK);
        while (started < count && !create(&threads[started], &attributes, work, items[started])) started++;
        pthread_attr_destroy(&attributes);
    }
    work(items[0]);
    while (--started) join(threads[started], NULL);
}
#endif
