/* Finding OpenCL and a device, and opening and closing a runtime. */
#include "runtime/programs.h"

INTERNAL int find_function(const cltune_runtime *rt, void *function, const char *name) {
    return set_function(function, rt->pointer_to ? rt->pointer_to(name) : find_symbol(rt->library, name));
}

/* True if the library has every function, and a device. It stays loaded, since drivers crash when unloaded. */
static int use_library(cltune_runtime *rt, void *library) {
    void (*enable)(void);
    cl_platform_id platforms[MAX_DEVICES];
    cl_uint platform_count = 0;
    if (!(rt->library = library)) return 0;
    rt->pointer_to = NULL;
    if (set_function(&enable, find_symbol(library, "enableOpenCL"))) { /* as on Pixels */
        enable();
        set_function(&rt->pointer_to, find_symbol(library, "loadOpenCLPointer"));
    }
#define LOAD(result, name, ...) \
    if (!find_function(rt, &rt->cl.name, "cl" #name)) return 0;
    OPENCL_FUNCTIONS(LOAD)
    if (rt->cl.GetPlatformIDs(MAX_DEVICES, platforms, &platform_count)) return 0;
    for (cl_uint i = 0; i < platform_count && i < MAX_DEVICES && rt->device_count < MAX_DEVICES; i++) {
        cl_uint count = 0, room = MAX_DEVICES - rt->device_count;
        if (rt->cl.GetDeviceIDs(platforms[i], 0xFFFFFFFF, room, rt->devices + rt->device_count, &count)) continue;
        for (cl_uint d = 0; d < count && d < room; d++) rt->platforms[rt->device_count++] = platforms[i];
    }
    return rt->device_count > 0;
}

/* Takes what `open_library` has just given for the file. If that will not do, a line of `reasons` says why. */
static int try_library(cltune_runtime *rt, const char *file, void *library, Bytes *reasons) {
    const char *reason = library ? NULL : library_error();
    if (use_library(rt, library)) return 1;
    append_text(reasons, "\n  ");
    if (!reason || !strstr(reason, file)) append_text(reasons, file), append_text(reasons, ": ");
    append_text(reasons, reason ? reason : library ? "it lists no device, or lacks a function" : "it does not load");
    return 0;
}

static int search_libraries(cltune_runtime *rt, Bytes *reasons) {
#ifdef _WIN32
    static const char *const names[] = {"OpenCL.dll"}, *const folders[] = {""};
#else
    static const char *const names[] = {"libOpenCL.so.1", "libOpenCL.so", "libOpenCL-pixel.so", "libOpenCL-car.so",
                                        "libGLES_mali.so", "libmali.so", "libPVROCL.so", "OpenCL.framework/OpenCL"};
#if UINTPTR_MAX > 0xFFFFFFFF
#define LIB "lib64/"
#else
#define LIB "lib/"
#endif
    static const char *const folders[] = {"", "/vendor/" LIB, "/vendor/" LIB "egl/", "/system/vendor/" LIB,
                                          "/system/vendor/" LIB "egl/", "/system/" LIB, "/System/Library/Frameworks/"};
#endif
    void *(*load_vendors)(const char *, int);
    void *support;
    /* A queue of the caller's comes from the OpenCL that the program is linked with. */
    if (use_library(rt, open_library(NULL))) return 1;
    for (size_t i = 0; i < COUNT(folders) * COUNT(names); i++) {
        char file[128];
        snprintf(file, sizeof file, "%s%s", folders[i / COUNT(names)], names[i % COUNT(names)]);
        /* The message leaves out the folders that lack the file. macOS loads frameworks that are in none. */
        if (i >= COUNT(names) && is_absent(file) ? use_library(rt, open_library(file))
                                                 : try_library(rt, file, open_library(file), reasons)) {
            return 1;
        }
    }
    /* Android's linker may hide the vendor's libraries from dlopen. */
    support = open_library("libvndksupport.so");
    if (support && set_function(&load_vendors, find_symbol(support, "android_load_sphal_library"))) {
        for (size_t i = 0; i < COUNT(names); i++) {
            if (try_library(rt, names[i], load_vendors(names[i], 1 /* RTLD_LAZY */), reasons)) return 1;
        }
    }
    return 0;
}

INTERNAL cltune_status find_opencl(cltune_runtime *rt, const char *path) {
    Bytes reasons = {0};
    cltune_status status = CLTUNE_OK;
    if (!path) path = getenv("CLTUNE_OPENCL_LIBRARY");
    if (path && *path) {
        void *library = open_library(path);
        if (use_library(rt, library)) return CLTUNE_OK;
        return fail(rt, CLTUNE_ERROR_NO_DEVICE, "no OpenCL 1.2 device was found through %s%s%s", path,
                    library ? "" : ": ", library ? "" : library_error());
    }
    if (!search_libraries(rt, &reasons)) {
        status = fail(rt, CLTUNE_ERROR_NO_DEVICE, "no OpenCL 1.2 library with a device was found%s",
                      reasons.data ? reasons.data : "");
    }
    clear(&reasons);
    return status;
}

static cltune_status choose_device(cltune_runtime *rt, const char *wanted, unsigned *chosen) {
    int found = 0;
    for (unsigned i = 0; i < rt->device_count; i++) {
        char name[1024] = "";
        uint64_t type = 0;
        rt->cl.GetDeviceInfo(rt->devices[i], CL_DEVICE_NAME, sizeof name - 1, name, NULL);
        rt->cl.GetDeviceInfo(rt->devices[i], CL_DEVICE_TYPE, sizeof type, &type, NULL);
        if (wanted && !strstr(name, wanted)) continue;
        if (!found++ || type & CL_DEVICE_TYPE_GPU) *chosen = i;
        if (type & CL_DEVICE_TYPE_GPU) break;
    }
    return found ? CLTUNE_OK : fail(rt, CLTUNE_ERROR_NO_DEVICE, "no OpenCL device is called %s", wanted ? wanted : "");
}

INTERNAL cltune_status create_queue(cltune_runtime *rt, unsigned device, uint64_t properties) {
    const intptr_t platform[] = {0x1084 /* CL_CONTEXT_PLATFORM */, (intptr_t)rt->platforms[device], 0};
    cl_int code;
    rt->device = rt->devices[device];
    TRY(describe_device(rt));
    rt->context = rt->cl.CreateContext(platform, 1, &rt->device, NULL, NULL, &code);
    TRY(check(rt, "clCreateContext", code));
    rt->owns_context = 1;
    rt->queue = rt->cl.CreateCommandQueue(rt->context, rt->device, properties, &code);
    return check(rt, "clCreateCommandQueue", code);
}

static cltune_status adopt_queue(cltune_runtime *rt, cl_command_queue queue) {
    uint64_t properties = 0;
    TRY(CALL(rt, GetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof rt->context, &rt->context, NULL));
    TRY(CALL(rt, GetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof rt->device, &rt->device, NULL));
    TRY(CALL(rt, GetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL));
    TRY(CALL(rt, RetainCommandQueue, queue));
    rt->queue = queue;
    rt->out_of_order = properties & CL_QUEUE_OUT_OF_ORDER;
    return describe_device(rt);
}

INTERNAL cltune_status use_cache(cltune_runtime *rt, const char *directory) {
    append_text(&rt->cache_directory, directory);
    if (rt->cache_directory.size) make_directory(rt->cache_directory.data);
    rt->store_binaries = 1;
    return rt->cache_directory.failed ? no_memory(rt) : CLTUNE_OK;
}

/* Under DRIVER_LOCK: loaders and drivers set themselves up at their first call and down with their last context, and
 * not all of them expect two threads there. */
static cltune_status open_driver(cltune_runtime *rt, const cltune_options *options) {
    unsigned device = 0;
    TRY(find_opencl(rt, options->library));
    if (options->queue) return adopt_queue(rt, options->queue);
    TRY(choose_device(rt, options->device, &device));
    return create_queue(rt, device, 0);
}

cltune_status cltune_open(const cltune_options *options, cltune_runtime **runtime) {
    static const cltune_options defaults = {NULL, NULL, NULL, NULL};
    cltune_runtime *rt = *runtime = new_runtime();
    cltune_status status;
    if (!rt) return CLTUNE_ERROR_MEMORY;
    if (!options) options = &defaults;
    take_lock(DRIVER_LOCK);
    status = open_driver(rt, options);
    release_lock(DRIVER_LOCK);
    TRY(status);
    return options->cache_directory && *options->cache_directory ? use_cache(rt, options->cache_directory) : CLTUNE_OK;
}

void cltune_close(cltune_runtime *rt) {
    if (!rt) return;
    if (rt->queue) rt->cl.Finish(rt->queue);
    take_lock(DRIVER_LOCK);
    while (rt->executables) cltune_release(rt->executables);
    drop_programs(rt, &rt->programs);
    if (rt->recorder.queue) rt->cl.ReleaseCommandQueue(rt->recorder.queue);
    if (rt->queue) rt->cl.ReleaseCommandQueue(rt->queue);
    if (rt->owns_context) rt->cl.ReleaseContext(rt->context);
    release_lock(DRIVER_LOCK);
    clear(&rt->identity);
    clear(&rt->extensions);
    clear(&rt->cache_directory);
    free(rt);
}
