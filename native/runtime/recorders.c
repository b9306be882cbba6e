/* The two extensions that record launches once and enqueue them again, as in tuner/device/recorders.py. */
#include "runtime/executable.h"

enum {
    CL_DEVICE_EXTENSIONS_WITH_VERSION = 0x1060,
    CL_DEVICE_COMMAND_BUFFER_CAPABILITIES = 0x12A9, CAPABLE_OF_SIMULTANEOUS_USE = 4,
    CL_COMMAND_BUFFER_FLAGS = 0x1293, SIMULTANEOUS_USE = 1,
    /* Versions 0.9.0, 0.9.8 and 1.0.0 of cl_khr_command_buffer. The five functions used here are the same in all. */
    FIRST_KNOWN = 9 << 12, FIRST_PIPELINED = FIRST_KNOWN | 8, LAST_KNOWN = 1 << 22,
    CL_QUEUE_RECORDABLE_QCOM = 1 << 30, CL_DEVICE_RECORDABLE_QUEUE_MAX_SIZE = 0x41DE
};

/* Some of Qualcomm's drivers only export their extension's functions. */
static int find_extension(cltune_runtime *rt, void *function, const char *name) {
    void *(*address_of)(cl_platform_id, const char *);
    cl_platform_id platform = NULL;
    rt->cl.GetDeviceInfo(rt->device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    return (find_function(rt, &address_of, "clGetExtensionFunctionAddressForPlatform") &&
            set_function(function, address_of(platform, name))) ||
           find_function(rt, function, name);
}

static cl_uint command_buffer_version(cltune_runtime *rt) {
    struct {
        cl_uint version;
        char name[64];
    } extension;
    Bytes all = {0};
    cl_uint version = 0;
    cl_int code;
    APPEND_INFO(code, &all, rt->cl.GetDeviceInfo, rt->device, CL_DEVICE_EXTENSIONS_WITH_VERSION);
    for (size_t at = 0; !code && at + sizeof extension <= all.size; at += sizeof extension) {
        memcpy(&extension, all.data + at, sizeof extension);
        if (strncmp(extension.name, "cl_khr_command_buffer", sizeof extension.name) == 0) version = extension.version;
    }
    clear(&all);
    return version;
}

static int open_command_buffers(cltune_runtime *rt, Recorder *recorder) {
    const cl_uint version = command_buffer_version(rt);
    if (version < FIRST_KNOWN || version > LAST_KNOWN) return 0;
    recorder->needs_flag = version < FIRST_PIPELINED &&
                           device_number(rt, CL_DEVICE_COMMAND_BUFFER_CAPABILITIES) & CAPABLE_OF_SIMULTANEOUS_USE;
    recorder->pipelines = recorder->needs_flag || version >= FIRST_PIPELINED;
    recorder->longest = UINT32_MAX;
    return find_extension(rt, &recorder->create_buffer, "clCreateCommandBufferKHR") &&
           find_extension(rt, &recorder->add_to_buffer, "clCommandNDRangeKernelKHR") &&
           find_extension(rt, &recorder->end, "clFinalizeCommandBufferKHR") &&
           find_extension(rt, &recorder->enqueue_buffer, "clEnqueueCommandBufferKHR") &&
           find_extension(rt, &recorder->release, "clReleaseCommandBufferKHR");
}

static int open_recordable_queue(cltune_runtime *rt, Recorder *recorder) {
    cl_int code;
    recorder->pipelines = 1;
    return (recorder->longest = device_number(rt, CL_DEVICE_RECORDABLE_QUEUE_MAX_SIZE)) &&
           find_extension(rt, &recorder->new_recording, "clNewRecordingQCOM") &&
           find_extension(rt, &recorder->end, "clEndRecordingQCOM") &&
           find_extension(rt, &recorder->enqueue_recording, "clEnqueueRecordingQCOM") &&
           find_extension(rt, &recorder->release, "clReleaseRecordingQCOM") &&
           (recorder->queue = rt->cl.CreateCommandQueue(rt->context, rt->device, CL_QUEUE_RECORDABLE_QCOM, &code));
}

INTERNAL int can_record(cltune_runtime *rt) {
    Recorder *recorder = &rt->recorder;
    if (recorder->was_opened) return recorder->works;
    recorder->was_opened = 1;
    if (rt->out_of_order || is_hidden("replay")) return 0;
    /* The drivers of CPUs take longer over a replay than over its launches. */
    if (!(device_number(rt, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU)) return 0;
    if (lists(rt->extensions.data, "cl_qcom_recordable_queues")) {
        recorder->works = open_recordable_queue(rt, recorder);
    } else if (lists(rt->extensions.data, "cl_khr_command_buffer")) {
        recorder->works = open_command_buffers(rt, recorder);
    }
    return recorder->works;
}

/* In a command buffer each launch waits for the one before, so the order does not rest on what a version says of
 * in-order queues. */
INTERNAL void *record(cltune_runtime *rt, Step *const *steps, unsigned count) {
    static const uint64_t simultaneous[] = {CL_COMMAND_BUFFER_FLAGS, SIMULTANEOUS_USE, 0};
    Recorder *recorder = &rt->recorder;
    cl_int code = 0;
    cl_uint point = 0;
    void *recording = recorder->queue
                          ? recorder->new_recording(recorder->queue, &code)
                          : recorder->create_buffer(1, &rt->queue, recorder->needs_flag ? simultaneous : NULL, &code);
    for (unsigned i = 0; i < count && recording && !code; i++) {
        const cltune_step *plan = &steps[i]->plan;
        const cl_kernel kernel = steps[i]->kernel;
        const size_t *local = plan->local_size[0] ? plan->local_size : NULL;
        const cl_uint before = point;
        code = recorder->queue ? rt->cl.EnqueueNDRangeKernel(recorder->queue, kernel, plan->dimensions, NULL,
                                                             plan->global_size, local, 0, NULL, NULL)
                               : recorder->add_to_buffer(recording, NULL, NULL, kernel, plan->dimensions, NULL,
                                                         plan->global_size, local, i > 0, i ? &before : NULL, &point,
                                                         NULL);
    }
    if (recording && !code && !recorder->end(recording)) return recording;
    if (recording) recorder->release(recording);
    recorder->works = 0;
    return NULL;
}

INTERNAL int enqueue_recording(cltune_runtime *rt, void *recording) {
    Recorder *recorder = &rt->recorder;
    cl_int code;
    if (!recorder->works) return 0;
    code = recorder->queue
               ? recorder->enqueue_recording(rt->queue, recording, 0, NULL, 0, NULL, 0, NULL, 0, NULL, 0, NULL, NULL)
               : recorder->enqueue_buffer(0, NULL, recording, 0, NULL, NULL);
    if (code && (recorder->pipelines || code != CL_INVALID_OPERATION)) recorder->works = 0;
    return !code;
}
