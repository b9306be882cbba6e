/* The system's libraries, files and threads, for Windows. It is the last part, so that windows.h reaches no other. */
#include "platform/platform.h"

#ifdef _WIN32
#ifndef _WIN64
#error "cltune's runtime needs 64-bit Windows, as it calls OpenCL by C's own convention"
#endif
#define WIN32_LEAN_AND_MEAN
#define NOGDI
#define NOUSER
#include <process.h>
#include <windows.h>

/* The program's own OpenCL is the DLL that it has loaded. A bare name is not looked for in the current directory. */
INTERNAL void *open_library(const char *path) {
    if (!path) return GetModuleHandleA("OpenCL.dll");
    return LoadLibraryExA(path, NULL, strpbrk(path, "/\\") ? 0 : LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

/* DRIVER_LOCK guards the text. */
INTERNAL const char *library_error(void) {
    static char text[256];
    const DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    return FormatMessageA(flags, NULL, GetLastError(), 0, text, sizeof text, NULL) ? text : "it does not load";
}

INTERNAL void *find_symbol(void *library, const char *name) {
    const FARPROC function = GetProcAddress(library, name);
    void *address;
    memcpy(&address, &function, sizeof address);
    return address;
}

INTERNAL int is_absent(const char *path) { return GetFileAttributesA(path) == INVALID_FILE_ATTRIBUTES; }

INTERNAL void make_directory(char *path) {
    for (char *slash = path; (slash = strpbrk(slash + 1, "/\\"));) {
        const char kept = *slash;
        *slash = 0;
        CreateDirectoryA(path, NULL);
        *slash = kept;
    }
    CreateDirectoryA(path, NULL);
}

INTERNAL void replace_file(const char *path, const Bytes *content) {
    Bytes draft = {0};
    FILE *file;
    append_text(&draft, path);
    append_number(&draft, ".", GetCurrentThreadId()); /* which no thread of another process has meanwhile */
    if (!draft.failed && (file = fopen(draft.data, "wb"))) {
        const int whole = fwrite(content->data, 1, content->size, file) == content->size;
        if (fclose(file) || !whole || !MoveFileExA(draft.data, path, MOVEFILE_REPLACE_EXISTING)) remove(draft.data);
    }
    clear(&draft);
}

static SRWLOCK locks[LOCK_COUNT]; /* zeros are SRWLOCK_INIT */

INTERNAL void take_lock(Lock lock) { AcquireSRWLockExclusive(&locks[lock]); }

INTERNAL void release_lock(Lock lock) { ReleaseSRWLockExclusive(&locks[lock]); }

INTERNAL unsigned count_cores(void) {
    SYSTEM_INFO info;
    GetSystemInfo(&info);
    return info.dwNumberOfProcessors;
}

typedef struct {
    void *(*work)(void *), *item;
    HANDLE handle;
} Thread;

static unsigned start_work(void *started) {
    const Thread *thread = started;
    thread->work(thread->item);
    return 0;
}

INTERNAL void run_together(void *(*work)(void *), void *const *items, unsigned count) {
    Thread threads[MAX_THREADS];
    unsigned started = 1;
    for (; started < count; started++) {
        Thread *thread = &threads[started];
        thread->work = work, thread->item = items[started];
        thread->handle =
            (HANDLE)_beginthreadex(NULL, COMPILER_STACK, start_work, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
        if (!thread->handle) break;
    }
    work(items[0]);
    while (--started) {
        WaitForSingleObject(threads[started].handle, INFINITE);
        CloseHandle(threads[started].handle);
    }
}
#endif
