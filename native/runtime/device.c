/* What the device is and can do. */
#include "runtime/runtime.h"

#include <ctype.h>

INTERNAL int lists(const char *list, const char *word) {
    for (size_t length; list && *(list += strspn(list, " ,")); list += length) {
        size_t same = 0;
        length = strcspn(list, " ,");
        while (same < length && tolower((unsigned char)list[same]) == tolower((unsigned char)word[same])) same++;
        if (same == length && !word[same]) return 1;
    }
    return 0;
}

INTERNAL int is_hidden(const char *capability) { return lists(getenv("CLTUNE_WITHOUT"), capability); }

INTERNAL uint64_t device_number(const cltune_runtime *rt, cl_uint query) {
    cltune_scalar number = {0};
    size_t size = 0;
    if (rt->cl.GetDeviceInfo(rt->device, query, sizeof number, &number, &size)) return 0;
    return size == sizeof number.u32 ? number.u32 : number.u64;
}

INTERNAL uint64_t kernel_number(const cltune_runtime *rt, cl_kernel kernel, cl_uint query) {
    cltune_scalar number = {0};
    size_t size = 0;
    if (rt->cl.GetKernelWorkGroupInfo(kernel, rt->device, query, sizeof number, &number, &size)) return 0;
    return size == sizeof number.u32 ? number.u32 : number.u64;
}

/* Cuts the answer that starts at `start` off after its first zero byte. Drivers pad some. */
static void end_text(Bytes *texts, size_t start, cl_int code) {
    if (texts->size > start) texts->size = start + (code ? 0 : strlen(texts->data + start));
    append(texts, "", 1);
}

INTERNAL cltune_status describe_device(cltune_runtime *rt) {
    static const cl_uint queries[] = {CL_DEVICE_VENDOR, CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION};
    cl_platform_id platform = NULL;
    char platform_name[256] = "";
    size_t start = 0;
    cl_int code;
    for (size_t i = 0; i < COUNT(queries); i++, start = rt->identity.size) {
        APPEND_INFO(code, &rt->identity, rt->cl.GetDeviceInfo, rt->device, queries[i]);
        end_text(&rt->identity, start, code);
    }
    rt->cl.GetDeviceInfo(rt->device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    APPEND_INFO(code, &rt->identity, rt->cl.GetPlatformInfo, platform, CL_PLATFORM_VERSION);
    end_text(&rt->identity, start, code);
    APPEND_INFO(code, &rt->extensions, rt->cl.GetDeviceInfo, rt->device, CL_DEVICE_EXTENSIONS);
    if (rt->identity.failed || rt->extensions.failed) return no_memory(rt);
    rt->cl.GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof platform_name - 1, platform_name, NULL);
    rt->drops_buffer_images = strstr(platform_name, "PoCL") || strstr(rt->identity.data + start, "PoCL");
    rt->is_gpu = (device_number(rt, CL_DEVICE_TYPE) & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_GPU;
    if (rt->is_gpu && (starts_with(rt->identity.data, "ARM") || starts_with(rt->identity.data, "Arm"))) {
        rt->flush_period = 24;
    }
    rt->low_kernel_limits = rt->serial_builds = rt->cheap_spills = starts_with(rt->identity.data, "NVIDIA");
    return CLTUNE_OK;
}
