/* The requests that build, bind, run and time plans. */
#include "agent/agent.h"

INTERNAL cltune_status do_build(Agent *a) {
    cltune_runtime *rt = a->rt;
    Object *built = read_unused(a);
    const size_t store = read_below(&a->in, 2);
    size_t size;
    const unsigned char *plan = read_bytes(&a->in, &size);
    Bytes log = {0};
    cl_int code = -1;
    TRY(fields(a));
    rt->store_binaries = (int)store;
    TRY(cltune_load(rt, plan, size, &built->executable));
    append(&built->plan, plan, size);
    if (built->plan.failed) {
        release_object(a, built);
        return no_memory(rt);
    }
    if (rt->keep_warnings && rt->programs) {
        APPEND_INFO(code, &log, rt->cl.GetProgramBuildInfo, rt->programs->handle, rt->device, CL_PROGRAM_BUILD_LOG);
    }
    put_info(a, code, &log);
    EACH_STEP(step, built->executable) {
        if (!step->kernel) continue;
        put_number(a, kernel_number(rt, step->kernel, CL_KERNEL_WORK_GROUP_SIZE));
        put_number(a, kernel_number(rt, step->kernel, CL_KERNEL_PRIVATE_MEM_SIZE));
    }
    return CLTUNE_OK;
}

INTERNAL cltune_status do_binaries(Agent *a) {
    const Object *built = read_object(a);
    require(&a->in, built->plan.size > 0, "it names no built plan");
    TRY(fields(a));
    EACH_STEP(step, built->executable) {
        Bytes binary = {0};
        cl_program program = NULL;
        if (!step->kernel) continue;
        TRY(get_program(a->rt, step->plan.program, step->packing, NULL, &program));
        /* Where the plain program stands in for a packed one, the latter has none. */
        const int is_unpacked = step->program->packing.kernel && !step->packing;
        put_info(a, is_unpacked || append_binary(a->rt, program, &binary), &binary);
    }
    return CLTUNE_OK;
}

INTERNAL cltune_status do_signature(Agent *a) {
    cltune_runtime *rt = a->rt;
    const char *source = read_text(&a->in), *options = read_text(&a->in), *name = read_text(&a->in);
    cl_program program = NULL;
    cl_kernel kernel;
    cl_uint count = 0;
    Bytes info = {0};
    cl_int code, missing;
    TRY(fields(a));
    TRY(from_source(rt, source, options, " -cl-kernel-arg-info", &program));
    APPEND_INFO(code, &info, rt->cl.GetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
    put_info(a, code, &info);
    kernel = rt->cl.CreateKernel(program, name, &missing);
    if (!missing) rt->cl.GetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    put_number(a, count);
    for (cl_uint arg = 0; arg < count; arg++) {
        for (cl_uint query = CL_KERNEL_ARG_ADDRESS_QUALIFIER; query <= CL_KERNEL_ARG_NAME; query++) {
            APPEND_INFO(code, &info, rt->cl.GetKernelArgInfo, kernel, arg, query);
            put_info(a, code, &info);
        }
    }
    if (!missing) rt->cl.ReleaseKernel(kernel);
    rt->cl.ReleaseProgram(program);
    return CLTUNE_OK;
}

INTERNAL cltune_status do_bind(Agent *a) {
    Object *bound = read_unused(a);
    const Object *built = read_object(a);
    require(&a->in, built->plan.size > 0, "it names no built plan");
    TRY(fields(a));
    TRY(cltune_load(a->rt, built->plan.data, built->plan.size, &bound->executable));
    for (unsigned count = read_count(&a->in, 16); count--;) {
        const char *name = read_text(&a->in);
        const Object *memory = read_memory(a);
        TRY(fields(a));
        TRY(cltune_set_buffer(bound->executable, name, memory->memory));
    }
    for (unsigned count = read_count(&a->in, 16); count--;) {
        const char *name = read_text(&a->in);
        size_t size;
        const unsigned char *value = read_bytes(&a->in, &size);
        TRY(fields(a));
        TRY(cltune_set_value(bound->executable, name, value, size));
    }
    TRY(fields(a));
    return make_all_ready(bound->executable);
}

INTERNAL cltune_status do_run(Agent *a) {
    cltune_executable *bound = read_bound(a);
    TRY(fields(a));
    return cltune_run(bound);
}

/* Only the first and the last step get an event, which on NVIDIA costs more than the launch. */
static cltune_status enqueue_runs(cltune_executable *exe, size_t count, const cl_event *after, cl_event ends[2]) {
    for (; count--; after = NULL) {
        TRY(enqueue_steps(exe, after, ends[0] ? NULL : &ends[0], count ? NULL : &ends[1]));
        record_when_due(exe);
    }
    return CLTUNE_OK;
}

/* A user event holds the delay back until all the runs are enqueued behind it. */
static cltune_status time_runs(Agent *a, cltune_executable *bound, size_t count, cltune_executable *delay,
                               cl_event events[5]) {
    cltune_runtime *rt = a->rt;
    cl_event *runs = events, *delays = events + 2, *gate = events + 4, last;
    cltune_status status = CLTUNE_OK;
    uint64_t started, start = 0, end = 0;
    cl_int code;
    TRY(cltune_finish(rt));
    started = nanoseconds();
    if (delay) {
        *gate = rt->cl.CreateUserEvent(rt->context, &code);
        TRY(check(rt, "clCreateUserEvent", code));
        status = enqueue_runs(delay, 1, gate, delays);
    }
    if (!status) status = enqueue_runs(bound, count, NULL, runs);
    if (delay) rt->cl.SetUserEventStatus(*gate, 0 /* CL_COMPLETE */);
    if (status) return status;
    if (!(last = runs[runs[1] != NULL])) return fail(rt, CLTUNE_ERROR_USAGE, "there is nothing to time");
    TRY(CALL(rt, WaitForEvents, 1, &last));
    put_number(a, nanoseconds() - started);
    code = rt->cl.GetEventProfilingInfo(runs[0], CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    code |= rt->cl.GetEventProfilingInfo(last, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    put_number(a, code ? 0 : start);
    put_number(a, code ? 0 : end);
    return CLTUNE_OK;
}

INTERNAL cltune_status do_time(Agent *a) {
    cltune_executable *bound = read_bound(a);
    const size_t count = read_below(&a->in, MAX_RUNS + 1);
    cltune_executable *delay = read_below(&a->in, 2) ? read_bound(a) : NULL;
    cl_event events[5] = {NULL};
    cltune_status status;
    TRY(fields(a));
    status = time_runs(a, bound, count, delay, events);
    for (size_t i = 0; i < COUNT(events); i++) {
        if (events[i]) a->rt->cl.ReleaseEvent(events[i]);
    }
    return status;
}
