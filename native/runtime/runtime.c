/* A runtime's state and errors. */
#include "runtime/runtime.h"

const char *cltune_dtype_name(cltune_dtype dtype) { return (size_t)dtype < COUNT(DTYPES) ? DTYPES[dtype].name : ""; }

/* Eight bytes at a time, since all of a model's weights pass through here. */
INTERNAL uint32_t checksum_after(const cltune_runtime *rt, uint32_t crc, const void *data, size_t size) {
    const uint32_t(*of)[256] = rt->crc_tables;
    const unsigned char *next = data;
    for (crc = ~crc; size >= 8; size -= 8, next += 8) {
        crc = of[7][(crc ^ next[0]) & 0xFF] ^ of[6][(crc >> 8 ^ next[1]) & 0xFF] ^ of[5][(crc >> 16 ^ next[2]) & 0xFF] ^
              of[4][crc >> 24 ^ next[3]] ^ of[3][next[4]] ^ of[2][next[5]] ^ of[1][next[6]] ^ of[0][next[7]];
    }
    while (size--) crc = of[0][(crc ^ *next++) & 0xFF] ^ crc >> 8;
    return ~crc;
}

INTERNAL uint32_t checksum(const cltune_runtime *rt, const void *data, size_t size) {
    return checksum_after(rt, 0, data, size);
}

INTERNAL cltune_runtime *new_runtime(void) {
    cltune_runtime *rt = calloc(1, sizeof *rt);
    for (uint32_t i = 0; rt && i < 256; i++) {
        uint32_t crc = i;
        for (int bit = 0; bit < 64; bit++) rt->crc_tables[bit / 8][i] = crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    if (rt) rt->kept_programs = 256;
    return rt;
}

INTERNAL cltune_status fail(cltune_runtime *rt, cltune_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rt->error, sizeof rt->error, format, arguments);
    va_end(arguments);
    return status;
}

INTERNAL cltune_status no_memory(cltune_runtime *rt) { return fail(rt, CLTUNE_ERROR_MEMORY, "out of host memory"); }

INTERNAL const char *error_name(cl_int code) {
    static const char *const names[] = {
        [2] = "DEVICE_NOT_AVAILABLE", "COMPILER_NOT_AVAILABLE", "MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES",
        "OUT_OF_HOST_MEMORY", [10] = "IMAGE_FORMAT_NOT_SUPPORTED", "BUILD_PROGRAM_FAILURE",
        [13] = "MISALIGNED_SUB_BUFFER_OFFSET", "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST", [30] = "INVALID_VALUE",
        [34] = "INVALID_CONTEXT", [36] = "INVALID_COMMAND_QUEUE", [38] = "INVALID_MEM_OBJECT",
        "INVALID_IMAGE_FORMAT_DESCRIPTOR", "INVALID_IMAGE_SIZE", [42] = "INVALID_BINARY", "INVALID_BUILD_OPTIONS",
        [45] = "INVALID_PROGRAM_EXECUTABLE",
        [50] = "INVALID_ARG_VALUE", "INVALID_ARG_SIZE", "INVALID_KERNEL_ARGS", "INVALID_WORK_DIMENSION",
        "INVALID_WORK_GROUP_SIZE", "INVALID_WORK_ITEM_SIZE", [59] = "INVALID_OPERATION", [61] = "INVALID_BUFFER_SIZE",
        [63] = "INVALID_GLOBAL_WORK_SIZE", [65] = "INVALID_IMAGE_DESCRIPTOR",
    };
    return code < 0 && code > -(cl_int)COUNT(names) && names[-code] ? names[-code] : "error";
}

INTERNAL cltune_status check(cltune_runtime *rt, const char *call, cl_int code) {
    return code ? fail(rt, CLTUNE_ERROR_DRIVER, "%s failed: %s (%d)", call, error_name(code), (int)code) : CLTUNE_OK;
}

const char *cltune_error(const cltune_runtime *rt) { return rt ? rt->error : "out of host memory"; }

INTERNAL cltune_status require_queue(cltune_runtime *rt) {
    return rt->queue ? CLTUNE_OK : fail(rt, CLTUNE_ERROR_USAGE, "the runtime is not open");
}

struct _cl_command_queue *cltune_queue(const cltune_runtime *rt) { return rt->queue; }

INTERNAL cltune_status keep_order(cltune_runtime *rt) {
    return rt->out_of_order ? CALL(rt, EnqueueBarrierWithWaitList, rt->queue, 0, NULL, NULL) : CLTUNE_OK;
}

void cltune_set_progress(cltune_runtime *rt, int (*progress)(void *, double), void *user) {
    rt->progress = progress;
    rt->progress_user = user;
}

INTERNAL cltune_status report_progress(cltune_runtime *rt, double done) {
    if (done > rt->done) rt->done = done;
    if (!rt->progress || !rt->progress(rt->progress_user, rt->done)) return CLTUNE_OK;
    return fail(rt, CLTUNE_ERROR_CANCELLED, "loading the model was cancelled");
}
