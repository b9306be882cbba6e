/* Making an executable of a plan, and releasing it. */
#include "runtime/executable.h"

INTERNAL void *keep(cltune_executable *exe, size_t count, size_t size) {
    Block *block = count < SIZE_MAX / 2 / size ? calloc(1, sizeof *block + count * size) : NULL;
    if (!block) return NULL;
    block->next = exe->blocks;
    exe->blocks = block;
    return block->data;
}

INTERNAL const char *keep_text(cltune_executable *exe, const char *text) {
    char *copy = keep(exe, strlen(text) + 1, 1);
    return copy ? strcpy(copy, text) : NULL;
}

INTERNAL cltune_status new_executable(cltune_runtime *rt, cltune_executable **exe) {
    *exe = NULL;
    TRY(require_queue(rt));
    if (!(*exe = calloc(1, sizeof **exe))) return no_memory(rt);
    (*exe)->runtime = rt;
    (*exe)->next = rt->executables;
    rt->executables = *exe;
    return CLTUNE_OK;
}

void cltune_release(cltune_executable *exe) {
    cltune_executable **link;
    if (!exe) return;
    for (link = &exe->runtime->executables; *link != exe;) link = &(*link)->next;
    *link = exe->next;
    /* A read into its blocks may be under way, or a recording. */
    if (exe->model || exe->held) exe->runtime->cl.Finish(exe->runtime->queue);
    if (exe->mapped && !exe->unmap(exe->runtime->queue, exe->pinned, exe->mapped, 0, NULL, NULL)) {
        exe->runtime->cl.Finish(exe->runtime->queue);
    }
    if (exe->pinned) exe->runtime->cl.ReleaseMemObject(exe->pinned);
    drop_recordings(exe);
    EACH_STEP(step, exe) release_kernel(exe->runtime, step);
    for (unsigned i = exe->memory_count; i-- > 0;) release_memory(exe, i);
    while (exe->blocks) {
        Block *block = exe->blocks;
        exe->blocks = block->next;
        free(block);
    }
    free(exe);
}

INTERNAL cltune_status release_on_failure(cltune_executable **exe, cltune_status status) {
    if (status) {
        cltune_release(*exe);
        *exe = NULL;
    }
    return status;
}

INTERNAL void release_kernel(cltune_runtime *rt, Step *step) {
    if (step->kernel) rt->cl.ReleaseKernel(step->kernel);
    step->kernel = NULL;
}

static cltune_status create_kernel(cltune_runtime *rt, Step *step) {
    const char *name = step->plan.kernel;
    const Packing *packing = step->packing;
    const unsigned wanted = packing ? count_separate(packing, packing->count) + 1 : step->plan.arg_count;
    cl_program program = NULL;
    cl_uint count = 0;
    cl_int code;
    TRY(get_program(rt, step->plan.program, packing, NULL, &program));
    step->kernel = rt->cl.CreateKernel(program, name, &code);
    if (code) return fail(rt, CLTUNE_ERROR_BUILD, "the program has no kernel called '%s'", name);
    TRY(CALL(rt, GetKernelInfo, step->kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL));
    if (count == wanted) return CLTUNE_OK;
    return fail(rt, CLTUNE_ERROR_BUILD, "the kernel '%s' takes %u arguments, not %u", name, (unsigned)count, wanted);
}

/* The packed kernel where there is one and the driver takes it, and else the plain one. */
static cltune_status choose_kernel(cltune_executable *exe, Step *step) {
    cltune_runtime *rt = exe->runtime;
    const Packing *packing = step->program ? &step->program->packing : NULL;
    if (step->program && step->program->failure) return fail(rt, CLTUNE_ERROR_BUILD, "%s", step->program->failure);
    if (packing && packing->kernel && !rt->lacks_ptx) {
        if (!(step->numbers = keep(exe, packing->bytes, 1))) return no_memory(rt);
        step->packing = packing;
        if (!create_kernel(rt, step)) return CLTUNE_OK;
        release_kernel(rt, step);
        step->packing = NULL;
    }
    return create_kernel(rt, step);
}

INTERNAL int is_wide(const cltune_arg *arg) { return arg->kind == CLTUNE_ARG_VALUE && arg->size > sizeof arg->bits; }

INTERNAL int make_room(cltune_executable *exe, cltune_arg *arg) {
    char *copy = keep(exe, strlen(arg->name) + 1 + arg->size, 1);
    if (copy) arg->name = strcpy(copy, arg->name);
    return copy != NULL;
}

INTERNAL char *bytes_of(const cltune_arg *arg) { return strchr(arg->name, 0) + 1; }

INTERNAL Part *add_part(cltune_executable *exe) {
    Part *part = keep(exe, 1, sizeof *part);
    if (!part) return NULL;
    part->next = exe->parts;
    return exe->parts = part;
}

INTERNAL cltune_status create_kernels(cltune_executable *exe, Part *part) {
    EACH(Step, step, part->steps, part->step_count) {
        step->prepares = step < part->steps + part->preparation_count;
        EACH(cltune_arg, arg, step->args, step->plan.arg_count) step->has_values |= arg->kind >= CLTUNE_ARG_VALUE;
        if (step->plan.kind == CLTUNE_LAUNCH && !step->kernel) TRY(choose_kernel(exe, step));
    }
    return CLTUNE_OK;
}

INTERNAL cltune_status make_lists(cltune_executable *exe, size_t count) {
    exe->preparation.items = keep(exe, count, sizeof(Step *));
    exe->run.items = keep(exe, count, sizeof(Step *));
    return exe->preparation.items && exe->run.items ? CLTUNE_OK : no_memory(exe->runtime);
}

INTERNAL void list_steps(cltune_executable *exe, Part *part) {
    EACH(Step, step, part->steps, part->step_count) {
        Steps *list = step->prepares ? &exe->preparation : &exe->run;
        if (!step->runs_once) list->items[list->count++] = step;
    }
}

INTERNAL cltune_status use_only_part(cltune_executable *exe) {
    TRY(create_kernels(exe, exe->parts));
    TRY(make_lists(exe, exe->parts->step_count));
    list_steps(exe, exe->parts);
    return CLTUNE_OK;
}

static cltune_status build(cltune_executable *exe, const cltune_plan *plan) {
    cltune_runtime *rt = exe->runtime;
    Part *part = add_part(exe);
    exe->memory = keep(exe, plan->memory_count, sizeof *exe->memory);
    exe->handles = keep(exe, plan->memory_count, sizeof *exe->handles);
    if (!part || !exe->memory || !exe->handles) return no_memory(rt);
    if (!(part->steps = keep(exe, plan->step_count, sizeof *part->steps))) return no_memory(rt);
    exe->memory_count = exe->memory_room = plan->memory_count;
    part->step_count = plan->step_count;
    part->preparation_count = plan->preparation_count;
    for (unsigned i = 0; i < plan->memory_count; i++) exe->memory[i] = plan->memory[i];
    for (unsigned i = 0; i < plan->step_count; i++) {
        Step *step = &part->steps[i];
        step->plan = plan->steps[i];
        if (!(step->args = keep(exe, step->plan.arg_count, sizeof *step->args))) return no_memory(rt);
        for (unsigned a = 0; a < step->plan.arg_count; a++) {
            step->args[a] = step->plan.args[a];
            if (!is_wide(&step->args[a])) continue;
            if (!make_room(exe, &step->args[a])) return no_memory(rt);
            memcpy(bytes_of(&step->args[a]), bytes_of(&step->plan.args[a]), step->args[a].size);
        }
    }
    return use_only_part(exe);
}

cltune_status cltune_build(cltune_runtime *rt, const cltune_plan *plan, cltune_executable **exe) {
    TRY(new_executable(rt, exe));
    return release_on_failure(exe, plan ? build(*exe, plan) : fail(rt, CLTUNE_ERROR_USAGE, "there is no plan"));
}
