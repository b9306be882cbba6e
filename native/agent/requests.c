/* The loop over requests, and those about the machine. */
#include "agent/agent.h"

static cltune_status do_nothing(Agent *a) { return fields(a); }

static cltune_status do_devices(Agent *a) {
    if (!a->rt->device_count) TRY(find_opencl(a->rt, NULL));
    put_number(a, a->rt->device_count);
    return CLTUNE_OK;
}

static cltune_status do_query(Agent *a) {
    cltune_runtime *rt = a->rt;
    const size_t device = read_below(&a->in, rt->device_count), of_platform = read_below(&a->in, 2);
    const cl_uint name = (cl_uint)read_below(&a->in, UINT32_MAX);
    Bytes info = {0};
    cl_int code;
    TRY(fields(a));
    if (of_platform) APPEND_INFO(code, &info, rt->cl.GetPlatformInfo, rt->platforms[device], name);
    else APPEND_INFO(code, &info, rt->cl.GetDeviceInfo, rt->devices[device], name);
    put_info(a, code, &info);
    return CLTUNE_OK;
}

static cltune_status do_open(Agent *a) {
    const size_t device = read_below(&a->in, a->rt->device_count), debug = read_below(&a->in, 2);
    require(&a->in, !a->rt->context, "a device is open");
    TRY(fields(a));
    TRY(create_queue(a->rt, (unsigned)device, CL_QUEUE_PROFILING));
    a->rt->keep_warnings = (int)debug;
    return debug ? CLTUNE_OK : use_cache(a->rt, a->directory);
}

static cltune_status do_release(Agent *a) {
    Object *object = read_object(a);
    TRY(fields(a));
    release_object(a, object);
    return CLTUNE_OK;
}

/* The start of a small file, such as an energy sensor's. */
static cltune_status do_file(Agent *a) {
    const char *path = read_text(&a->in);
    char text[256];
    Bytes info = {0};
    ssize_t size = -1;
    int file;
    TRY(fields(a));
    if ((file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) >= 0) {
        size = read(file, text, sizeof text);
        close(file);
    }
    if (size > 0) append(&info, text, (size_t)size);
    put_info(a, size < 0, &info);
    return CLTUNE_OK;
}

/* In the order of `Request` in tuner/remote/protocol.py. Those from BUILD to RELEASE need an open device. */
enum { HEARTBEAT, FLUSH, BUILD = 5, RELEASE = 19 };
static cltune_status (*const HANDLERS[])(Agent *) = {
    do_nothing, do_nothing, do_devices, do_query, do_open,    do_build, do_signature, do_allocate, do_part, do_image,
    do_transfer, do_write,  do_read,    do_copy,  do_restore, do_keep,  do_bind,      do_run,      do_time, do_release,
    do_file,     do_binaries,
};

/* Appends the reply to `a->out`: its length, a status, and the answer or a message. Returns the request's kind. */
static size_t answer(Agent *a, const unsigned char *request, size_t size) {
    const Reader in = {request, request + size, NULL, 0};
    const size_t start = a->out.size;
    cltune_status status;
    size_t kind;
    a->in = in;
    kind = read_below(&a->in, COUNT(HANDLERS));
    if (kind == HEARTBEAT && !a->in.fault) return kind;
    require(&a->in, kind < BUILD || kind > RELEASE || a->rt->queue, "no device is open");
    extend(&a->out, 16);
    if (!(status = fields(a))) status = HANDLERS[kind](a);
    if (a->out.failed) return kind;
    if (status) {
        a->out.size = start + 16;
        append_text(&a->out, a->rt->error);
    }
    set_number(a->out.data + start, a->out.size - start - 8);
    set_number(a->out.data + start + 8, status);
    return kind;
}

static Agent *new_agent(const char *directory) {
    Agent *a = calloc(1, sizeof *a);
    if (!a || !(a->rt = new_runtime())) {
        free(a);
        return NULL;
    }
    a->directory = directory;
    a->locked_file = -1;
    return a;
}

INTERNAL const char *serve(int input, int output, const char *directory, int escaped) {
    Agent *a = new_agent(directory);
    unsigned char header[8];
    Bytes request = {0};
    while (a && read_all(input, header, sizeof header)) {
        const uint64_t size = little_endian(header, sizeof header);
        size_t kind;
        if (size > MAX_REQUEST) return "a request is too long";
        request.size = 0;
        if (!extend(&request, (size_t)size)) return "out of memory";
        if (!read_all(input, request.data, request.size)) break;
        kind = answer(a, (unsigned char *)request.data, request.size);
        if (a->out.failed) return "out of memory";
        if (kind != FLUSH && a->out.size < CHUNK) continue;
        if (!(escaped ? write_escaped : write_all)(output, a->out.data, a->out.size)) break;
        a->out.size = 0;
    }
    return a ? NULL : "out of memory";
}
