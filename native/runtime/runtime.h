/* A runtime's state, its errors and its device. */
#ifndef CLTUNE_RUNTIME_PART
#define CLTUNE_RUNTIME_PART

#include "platform/opencl.h"
#include "platform/platform.h"

/* In the order of cltune_dtype. */
static const struct {
    const char *name;
    unsigned size;
    cl_uint channel_type; /* 0 where an image cannot hold it */
} DTYPES[] = {
    {"float32", 4, 0x10DE}, {"float16", 2, 0x10DD}, {"uint8", 1, 0x10DA},  {"int8", 1, 0x10D7},
    {"uint16", 2, 0x10DB},  {"int16", 2, 0x10D8},   {"uint32", 4, 0x10DC}, {"int32", 4, 0x10D9},
    {"uint64", 8, 0},       {"int64", 8, 0},        {"float64", 8, 0},     {"bool", 1, 0},
    {"bfloat16", 2, 0},
};

#define MAX_DEVICES 64

typedef struct Program {
    struct Program *next;
    Bytes key; /* the driver's identity, the options and the source */
    cl_program handle;
} Program;

/* cl_qcom_recordable_queues where it has a queue, and else cl_khr_command_buffer. */
typedef struct {
    int was_opened, works; /* once the driver has refused a call, it is not asked again */
    int pipelines;         /* without it, a recording is refused while it is still running */
    int needs_flag;        /* for that */
    uint64_t longest;      /* launches in a recording */
    cl_command_queue queue;
    cl_int (*end)(void *), (*release)(void *);
    void *(*new_recording)(cl_command_queue, cl_int *);
    cl_int (*enqueue_recording)(cl_command_queue, void *, size_t, const void *, size_t, const void *, size_t,
                                const void *, size_t, const void *, EVENTS);
    void *(*create_buffer)(cl_uint, const cl_command_queue *, const uint64_t *, cl_int *);
    cl_int (*add_to_buffer)(void *, cl_command_queue, const uint64_t *, cl_kernel, cl_uint, const size_t *,
                            const size_t *, const size_t *, cl_uint, const cl_uint *, cl_uint *, void **);
    cl_int (*enqueue_buffer)(cl_uint, cl_command_queue *, void *, EVENTS);
} Recorder;

struct cltune_runtime {
    OpenCL cl;
    void *library, *(*pointer_to)(const char *); /* where functions are found: by the second, if there is one */
    cl_platform_id platforms[MAX_DEVICES]; /* of each device */
    cl_device_id devices[MAX_DEVICES];
    unsigned device_count;
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    int owns_context, out_of_order, is_gpu;
    unsigned flush_period; /* this and the next line have the quirks of tuner/device/quirks.py and probes.py */
    int low_kernel_limits, serial_builds, cheap_spills, drops_buffer_images;
    Recorder recorder;
    int store_binaries, keep_warnings;
    int lacks_ptx; /* a binary was no PTX. Asking for one takes some drivers long, so no other is packed */
    /* Its vendor, name and version, the driver's version and the platform's, each with its zero byte. Mali and Adreno
     * name their release in the device's version alone. */
    Bytes identity;
    Bytes extensions, cache_directory;
    Program *programs; /* the most recently used first */
    unsigned kept_programs;
    cltune_executable *executables;
    int (*progress)(void *user, double done);
    void *progress_user;
    double done;
    uint32_t crc_tables[8][256];
    char error[1 << 14];
};

#define CALL(rt, name, ...) check(rt, "cl" #name, (rt)->cl.name(__VA_ARGS__))

/* Appends the answer of a clGet...Info function, which is given up to the parameter's name. `code` gets its result. */
#define APPEND_INFO(code, bytes, function, ...) \
    do { \
        size_t info_size = 0; \
        char *info_at = NULL; \
        (code) = function(__VA_ARGS__, 0, NULL, &info_size); \
        if (!(code) && info_size) info_at = extend(bytes, info_size); \
        if (info_at) (code) = function(__VA_ARGS__, info_size, memset(info_at, 0, info_size), NULL); \
    } while (0)

/* ---- runtime.c ---- */

/* As zlib computes it. `crc` is that of the bytes before these. */
INTERNAL uint32_t checksum_after(const cltune_runtime *rt, uint32_t crc, const void *data, size_t size);
INTERNAL uint32_t checksum(const cltune_runtime *rt, const void *data, size_t size);
INTERNAL cltune_runtime *new_runtime(void);
#ifdef __GNUC__
__attribute__((format(printf, 3, 4)))
#endif
INTERNAL cltune_status fail(cltune_runtime *rt, cltune_status status, const char *format, ...);
INTERNAL cltune_status no_memory(cltune_runtime *rt);
INTERNAL const char *error_name(cl_int code);
INTERNAL cltune_status check(cltune_runtime *rt, const char *call, cl_int code);
INTERNAL cltune_status require_queue(cltune_runtime *rt);
INTERNAL cltune_status keep_order(cltune_runtime *rt);
/* Tells the caller's function, which may cancel. It never hears of less than before. */
INTERNAL cltune_status report_progress(cltune_runtime *rt, double done);

/* ---- device.c ---- */

/* Whether the list has the word, between spaces or commas. The list may be NULL. */
INTERNAL int lists(const char *list, const char *word);
/* By CLTUNE_WITHOUT. */
INTERNAL int is_hidden(const char *capability);
/* Both give 0 where the driver does not say. */
INTERNAL uint64_t device_number(const cltune_runtime *rt, cl_uint query);
INTERNAL uint64_t kernel_number(const cltune_runtime *rt, cl_kernel kernel, cl_uint query);
INTERNAL cltune_status describe_device(cltune_runtime *rt);

/* ---- loader.c ---- */

/* As `set_function`, with one of OpenCL's. */
INTERNAL int find_function(const cltune_runtime *rt, void *function, const char *name);
INTERNAL cltune_status find_opencl(cltune_runtime *rt, const char *path);
INTERNAL cltune_status create_queue(cltune_runtime *rt, unsigned device, uint64_t properties);
INTERNAL cltune_status use_cache(cltune_runtime *rt, const char *directory);

#endif
