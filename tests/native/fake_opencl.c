/* An OpenCL that runs no kernel, for where no real one can go: under qemu-user, and a million times in a fuzzer.
 * Its objects and buffers are on the heap, so a sanitizer sees a leak, a second release or a copy out of bounds.
 * A program's binary is its source. FAKE_LOG names a file that gets each source or binary that is loaded, and
 * FAKE_ARGUMENTS one that gets a line for each argument that is set. A binary that holds FAKE_REFUSED is refused.
 * With FAKE_LATE, which lists a program's kernels, there is a binary only once one has been created. FAKE_PHONE adds
 * images and shared memory, and FAKE_EXTENSIONS those. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = -30, INVALID_MEMORY = -38, LARGEST = 1 << 20 };
typedef struct Object {
    int references;
    struct Object *parent;
    char *data;
    size_t size; /* of a kernel: its number of arguments */
    int has_kernel;
} Object;
typedef uint32_t uint;
static int device;

static Object *create(size_t size, const void *data, int *code) {
    Object *object = size <= LARGEST ? calloc(1, sizeof *object) : NULL;
    *code = object ? 0 : -61;
    if (!object) return NULL;
    object->references = 1;
    object->size = size;
    object->data = calloc(size + 1, 1);
    if (data) memcpy(object->data, data, size);
    return object;
}

static int retain(Object *object) { return ++object->references < 2; }

static int release(Object *object) {
    if (--object->references) return 0;
    if (object->parent) release(object->parent);
    else free(object->data);
    free(object);
    return 0;
}

static int give(const void *answer, size_t size, size_t room, void *to, size_t *given) {
    if (to && room < size) return INVALID_VALUE;
    if (to) memcpy(to, answer, size);
    if (given) *given = size;
    return 0;
}

static int holds(const Object *buffer, size_t offset, size_t size) {
    return offset <= buffer->size && size <= buffer->size - offset;
}

static Object *load(const char *kind, const char *text, size_t size, int *code) {
    FILE *log = getenv("FAKE_LOG") ? fopen(getenv("FAKE_LOG"), "a") : NULL;
    if (log) fprintf(log, "%s:%.*s%c", kind, (int)size, text, 0), fclose(log);
    return create(size, text, code);
}

static int enqueued(uint count, Object **after, Object **done) {
    int code = count && after[0]->references < 1;
    if (done) *done = create(0, NULL, &code);
    return code;
}

#define INFO uint query, size_t room, void *to, size_t *given
#define GIVE(type, value) give(&(type){value}, sizeof(type), room, to, given)
#define TEXT(text) give(text, strlen(text) + 1, room, to, given)
#define EVENTS uint count, Object **after, Object **done
#define RELEASE(kind) int clRelease##kind(Object *object) { return release(object); }

RELEASE(Context) RELEASE(CommandQueue) RELEASE(MemObject) RELEASE(Program) RELEASE(Kernel) RELEASE(Event)
int clRetainCommandQueue(Object *queue) { return retain(queue); }
int clRetainMemObject(Object *memory) { return retain(memory); }
int clFinish(Object *queue) { return queue->references < 1; }
int clFlush(Object *queue) { return queue->references < 1; }
int clGetPlatformIDs(uint room, void **to, uint *count) { return *to = &device, *count = 1, 0; }
int clGetDeviceIDs(void *p, uint64_t type, uint room, void **to, uint *count) { return *to = &device, *count = 1, 0; }
int clGetPlatformInfo(void *platform, INFO) { return TEXT("OpenCL 1.2 Fake"); }

int clGetDeviceInfo(void *own, INFO) {
    switch (query) {
    case 0x1000: return GIVE(uint64_t, 4);
    case 0x1002: case 0x1027: return GIVE(uint, 1);
    case 0x1004: return GIVE(size_t, 32 * sizeof(size_t));
    case 0x1011: case 0x1012: case 0x1016: case 0x1035: case 0x1040: case 0x104A: /* images and shared memory */
        return getenv("FAKE_PHONE") ? GIVE(uint, query == 0x104A ? 1 : 4096) : INVALID_VALUE;
    case 0x1030: return getenv("FAKE_EXTENSIONS") ? TEXT(getenv("FAKE_EXTENSIONS")) : INVALID_VALUE;
    case 0x102B: return TEXT("Fake GPU");
    case 0x102C: case 0x102D: case 0x102F: return TEXT("OpenCL 1.2 Fake");
    }
    return INVALID_VALUE;
}

Object *clCreateContext(void *a, uint b, void *c, void (*d)(void), void *e, int *code) { return create(0, NULL, code); }
Object *clCreateCommandQueue(Object *context, void *own, uint64_t flags, int *code) { return create(0, NULL, code); }
int clGetCommandQueueInfo(Object *queue, INFO) { return INVALID_VALUE; }
Object *clCreateBuffer(Object *c, uint64_t flags, size_t size, void *host, int *code) { return create(size, 0, code); }
Object *clCreateImage(Object *c, uint64_t flags, void *f, void *d, void *host, int *code) { return create(0, 0, code); }

Object *clCreateSubBuffer(Object *whole, uint64_t flags, uint type, const size_t *place, int *code) {
    Object *part = holds(whole, place[0], place[1]) ? malloc(sizeof *part) : NULL;
    *code = part ? retain(whole) : INVALID_VALUE;
    if (part) *part = (Object){1, whole, whole->data + place[0], place[1], 0};
    return part;
}

int clGetMemObjectInfo(Object *memory, INFO) {
    if (!memory) return INVALID_MEMORY;
    if (query == 0x1107) return GIVE(Object *, memory->parent);
    return GIVE(size_t, query == 0x1102 ? memory->size : (size_t)(memory->data - memory->parent->data));
}

Object *clCreateProgramWithSource(Object *context, uint count, const char **texts, size_t *sizes, int *code) {
    return load("source", *texts, strlen(*texts), code);
}

Object *clCreateProgramWithBinary(Object *c, uint n, void *own, size_t *sizes, const char **texts, int *each, int *code) {
    Object *program = load("binary", *texts, *sizes, code);
    if (!program || !getenv("FAKE_REFUSED") || !strstr(program->data, getenv("FAKE_REFUSED"))) return program;
    release(program);
    return *code = -42, NULL;
}

int clBuildProgram(Object *program, uint count, void *own, const char *options, void (*f)(void), void *data) {
    return strstr(program->data, "kernel") && !strstr(options, "-cltune") ? 0 : -11;
}

int clGetProgramInfo(Object *program, INFO) {
    if (query == 0x1165 && getenv("FAKE_LATE") && !program->has_kernel) return INVALID_VALUE;
    if (query == 0x1168 && getenv("FAKE_LATE")) return TEXT(getenv("FAKE_LATE"));
    if (query == 0x1166) return memcpy(*(char **)to, program->data, program->size), 0;
    return query == 0x1163 ? GIVE(void *, &device) : query == 0x1165 ? GIVE(size_t, program->size) : TEXT("first");
}

int clGetProgramBuildInfo(Object *program, void *own, INFO) { return TEXT(program->data); }

Object *clCreateKernel(Object *program, const char *name, int *code) {
    const char *at = strstr(program->data, name);
    size_t count = 1;
    program->has_kernel |= at != NULL;
    for (; at && *at && *at != ')'; at++) count += *at == ',';
    if (getenv(name)) count = (size_t)atoi(getenv(name)); /* for a kernel whose arguments are in a macro */
    return create(at ? count : SIZE_MAX, NULL, code);
}

int clGetKernelInfo(Object *kernel, INFO) { return GIVE(uint, (uint)kernel->size); }
int clGetKernelWorkGroupInfo(Object *kernel, void *own, INFO) { return GIVE(size_t, 16 * sizeof(size_t)); }
int clGetKernelArgInfo(Object *kernel, uint index, INFO) { return TEXT("x"); }

int clSetKernelArg(Object *kernel, uint index, size_t size, const char *value) {
    FILE *log = getenv("FAKE_ARGUMENTS") ? fopen(getenv("FAKE_ARGUMENTS"), "a") : NULL;
    if (log) fprintf(log, "%u:", index);
    for (size_t i = 0; value && i < size; i++) {
        kernel->data[index] ^= value[i];
        if (log) fprintf(log, "%02x", (unsigned char)value[i]);
    }
    if (log) fputc('\n', log), fclose(log);
    return 0;
}

Object *clCreateUserEvent(Object *context, int *code) { return create(0, NULL, code); }
int clSetUserEventStatus(Object *event, int status) { return event->references < 1; }
int clWaitForEvents(uint count, Object **events) { return enqueued(count, events, NULL); }
int clGetEventInfo(Object *event, INFO) { return GIVE(int, !event->references); }
int clGetEventProfilingInfo(Object *event, INFO) { return GIVE(uint64_t, (uint64_t)query << 32 | !event->references); }
int clEnqueueBarrierWithWaitList(Object *queue, EVENTS) { return enqueued(count, after, done); }

int clEnqueueNDRangeKernel(Object *queue, Object *kernel, uint rank, void *at, size_t *all, size_t *group, EVENTS) {
    for (uint i = 0; i < rank; i++) {
        if (kernel->references < 1 || (group && (!group[i] || all[i] % group[i]))) return -54;
    }
    return enqueued(count, after, done);
}

int clEnqueueReadBuffer(Object *queue, Object *from, uint wait, size_t at, size_t size, void *to, EVENTS) {
    return holds(from, at, size) ? (memcpy(to, from->data + at, size), enqueued(count, after, done)) : INVALID_VALUE;
}

int clEnqueueWriteBuffer(Object *queue, Object *to, uint wait, size_t at, size_t size, void *from, EVENTS) {
    return holds(to, at, size) ? (memcpy(to->data + at, from, size), 0) : INVALID_VALUE;
}

void *clEnqueueMapBuffer(Object *q, Object *of, uint wait, uint64_t flags, size_t at, size_t size, EVENTS, int *code) {
    return (*code = holds(of, at, size) ? retain(of) : INVALID_VALUE) ? NULL : of->data + at;
}

int clEnqueueUnmapMemObject(Object *queue, Object *of, void *mapped, EVENTS) { return release(of); }

int clEnqueueFillBuffer(Object *queue, Object *to, char *pattern, size_t length, size_t at, size_t size, EVENTS) {
    return holds(to, at, size) ? (memset(to->data + at, *pattern, size), 0) : INVALID_VALUE;
}

int clEnqueueCopyBuffer(Object *queue, Object *from, Object *to, size_t start, size_t at, size_t size, EVENTS) {
    if (!holds(from, start, size) || !holds(to, at, size)) return INVALID_VALUE;
    return memmove(to->data + at, from->data + start, size), 0;
}

int clEnqueueCopyBufferToImage(Object *queue, Object *from, Object *to, size_t at, void *origin, void *size, EVENTS) {
    return from->references && to->references ? enqueued(count, after, done) : INVALID_MEMORY;
}

int clEnqueueCopyImageToBuffer(Object *queue, Object *from, Object *to, void *origin, void *size, size_t at, EVENTS) {
    return clEnqueueCopyBufferToImage(queue, to, from, at, origin, size, count, after, done);
}
