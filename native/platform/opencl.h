/* OpenCL 1.2, as far as it is used. */
#ifndef CLTUNE_OPENCL_PART
#define CLTUNE_OPENCL_PART

#include "runtime/base.h"

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
typedef struct {
    cl_uint order, type;
} cl_image_format;
typedef struct {
    cl_uint type;
    size_t width, height, depth, array_size, row_pitch, slice_pitch;
    cl_uint mip_levels, samples;
    cl_mem buffer;
} cl_image_desc;

enum {
    CL_COMPLETE = 0, CL_INVALID_OPERATION = -59,
    CL_DEVICE_TYPE_CPU = 2, CL_DEVICE_TYPE_GPU = 4,
    CL_QUEUE_OUT_OF_ORDER = 1, CL_QUEUE_PROFILING = 2,
    CL_MEM_READ_WRITE = 1, CL_MEM_WRITE_ONLY = 2, CL_MEM_READ_ONLY = 4, CL_MEM_ALLOC_HOST_PTR = 16,
    CL_MAP_READ_WRITE = 3, CL_MAP_WRITE_INVALIDATE_REGION = 4,
    CL_PLATFORM_VERSION = 0x0901, CL_PLATFORM_NAME,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023, CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035, CL_DEVICE_IMAGE_PITCH_ALIGNMENT = 0x104A,
    CL_DEVICE_TYPE = 0x1000, CL_DEVICE_NAME = 0x102B, CL_DEVICE_VENDOR, CL_DRIVER_VERSION, CL_DEVICE_VERSION = 0x102F,
    CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F, CL_DEVICE_EXTENSIONS = 0x1030, CL_DEVICE_PLATFORM,
    CL_QUEUE_CONTEXT = 0x1090, CL_QUEUE_DEVICE, CL_QUEUE_PROPERTIES = 0x1093,
    CL_R = 0x10B0, CL_RG = 0x10B2, CL_RGBA = 0x10B5,
    CL_MEM_OBJECT_IMAGE2D = 0x10F1, CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
    CL_MEM_SIZE = 0x1102, CL_MEM_ASSOCIATED_MEMOBJECT = 0x1107, CL_MEM_OFFSET,
    CL_PROGRAM_DEVICES = 0x1163, CL_PROGRAM_BINARY_SIZES = 0x1165, CL_PROGRAM_BINARIES,
    CL_PROGRAM_KERNEL_NAMES = 0x1168, CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_NUM_ARGS = 0x1191, CL_KERNEL_ARG_ADDRESS_QUALIFIER = 0x1196, CL_KERNEL_ARG_NAME = 0x119A,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0, CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2, CL_KERNEL_PRIVATE_MEM_SIZE = 0x11B4,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
    CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END
};

#define INFO cl_uint, size_t, void *, size_t *
#define EVENTS cl_uint, const cl_event *, cl_event *
#define OPENCL_FUNCTIONS(F) \
    F(cl_int, GetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *) \
    F(cl_int, GetPlatformInfo, cl_platform_id, INFO) \
    F(cl_int, GetDeviceIDs, cl_platform_id, uint64_t, cl_uint, cl_device_id *, cl_uint *) \
    F(cl_int, GetDeviceInfo, cl_device_id, INFO) \
    F(cl_context, CreateContext, const intptr_t *, cl_uint, const cl_device_id *, void (*)(void), void *, cl_int *) \
    F(cl_int, ReleaseContext, cl_context) \
    F(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, uint64_t, cl_int *) \
    F(cl_int, GetCommandQueueInfo, cl_command_queue, INFO) \
    F(cl_int, RetainCommandQueue, cl_command_queue) \
    F(cl_int, ReleaseCommandQueue, cl_command_queue) \
    F(cl_int, Flush, cl_command_queue) \
    F(cl_int, Finish, cl_command_queue) \
    F(cl_mem, CreateBuffer, cl_context, uint64_t, size_t, void *, cl_int *) \
    F(cl_mem, CreateSubBuffer, cl_mem, uint64_t, cl_uint, const void *, cl_int *) \
    F(cl_mem, CreateImage, cl_context, uint64_t, const cl_image_format *, const cl_image_desc *, void *, cl_int *) \
    F(cl_int, GetMemObjectInfo, cl_mem, INFO) \
    F(cl_int, RetainMemObject, cl_mem) \
    F(cl_int, ReleaseMemObject, cl_mem) \
    F(cl_program, CreateProgramWithSource, cl_context, cl_uint, const char **, const size_t *, cl_int *) \
    F(cl_program, CreateProgramWithBinary, cl_context, cl_uint, const cl_device_id *, const size_t *, \
      const unsigned char **, cl_int *, cl_int *) \
    F(cl_int, BuildProgram, cl_program, cl_uint, const cl_device_id *, const char *, void (*)(void), void *) \
    F(cl_int, GetProgramInfo, cl_program, INFO) \
    F(cl_int, GetProgramBuildInfo, cl_program, cl_device_id, INFO) \
    F(cl_int, ReleaseProgram, cl_program) \
    F(cl_kernel, CreateKernel, cl_program, const char *, cl_int *) \
    F(cl_int, GetKernelInfo, cl_kernel, INFO) \
    F(cl_int, GetKernelWorkGroupInfo, cl_kernel, cl_device_id, INFO) \
    F(cl_int, GetKernelArgInfo, cl_kernel, cl_uint, INFO) \
    F(cl_int, SetKernelArg, cl_kernel, cl_uint, size_t, const void *) \
    F(cl_int, ReleaseKernel, cl_kernel) \
    F(cl_event, CreateUserEvent, cl_context, cl_int *) \
    F(cl_int, SetUserEventStatus, cl_event, cl_int) \
    F(cl_int, WaitForEvents, cl_uint, const cl_event *) \
    F(cl_int, GetEventInfo, cl_event, INFO) \
    F(cl_int, GetEventProfilingInfo, cl_event, INFO) \
    F(cl_int, ReleaseEvent, cl_event) \
    F(cl_int, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, \
      const size_t *, EVENTS) \
    F(cl_int, EnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, EVENTS) \
    F(cl_int, EnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, EVENTS) \
    F(cl_int, EnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, EVENTS) \
    F(cl_int, EnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, EVENTS) \
    F(cl_int, EnqueueCopyBufferToImage, cl_command_queue, cl_mem, cl_mem, size_t, const size_t *, const size_t *, \
      EVENTS) \
    F(cl_int, EnqueueCopyImageToBuffer, cl_command_queue, cl_mem, cl_mem, const size_t *, const size_t *, size_t, \
      EVENTS) \
    F(cl_int, EnqueueBarrierWithWaitList, cl_command_queue, EVENTS)

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
    OPENCL_FUNCTIONS(MEMBER)
} OpenCL;

#endif
