/* Setting arguments and enqueueing steps. It makes the same calls to the driver as tuner/device/executor.py. */
#include "model/model.h"

static uint64_t bits_of(const void *value, size_t size) {
    cltune_scalar scalar = {0};
    memcpy(&scalar, value, size);
    return size == 1 ? scalar.u8 : size == 2 ? scalar.u16 : size == 4 ? scalar.u32 : scalar.u64;
}

INTERNAL int has_value(const cltune_executable *exe, const char *name) {
    EACH_STEP(step, exe) {
        EACH(cltune_arg, arg, step->args, step->has_values ? step->plan.arg_count : 0) {
            if (arg->kind >= CLTUNE_ARG_VALUE && strcmp(arg->name, name) == 0) return 1;
        }
    }
    return 0;
}

cltune_status cltune_set_value(cltune_executable *exe, const char *name, const void *value, size_t size) {
    if (!has_value(exe, name)) return fail(exe->runtime, CLTUNE_ERROR_USAGE, "the plan has no value called '%s'", name);
    EACH_STEP(step, exe) {
        EACH(cltune_arg, arg, step->args, step->has_values ? step->plan.arg_count : 0) {
            if (arg->kind < CLTUNE_ARG_VALUE || strcmp(arg->name, name) != 0) continue;
            if (arg->size != size) {
                return fail(exe->runtime, CLTUNE_ERROR_USAGE, "the value '%s' has %u bytes", name, (unsigned)arg->size);
            }
            if (step->prepares) continue; /* a preparation depends on no value */
            arg->kind = CLTUNE_ARG_VALUE;
            if (size > sizeof arg->bits) {
                memcpy(bytes_of(arg), value, size);
            } else {
                arg->bits = bits_of(value, size);
            }
            step->arguments_set = 0;
        }
    }
    return CLTUNE_OK;
}

static cltune_status set_arguments(cltune_executable *exe, Step *step) {
    cltune_runtime *rt = exe->runtime;
    cl_uint next = 0;
    for (unsigned a = 0; a < step->plan.arg_count; a++) {
        const cltune_arg *arg = &step->args[a];
        const cltune_scalar scalar = cltune_scalar_of(arg);
        const cl_mem none = NULL;
        if (arg->kind == ARG_MISSING_VALUE && !step->prepares) {
            return fail(rt, CLTUNE_ERROR_USAGE, "the value '%s' has not been set", arg->name);
        }
        if (step->packing && step->packing->offsets[a] != NOT_PACKED) {
            memcpy(step->numbers + step->packing->offsets[a], &scalar, arg->size);
        } else if (arg->kind == CLTUNE_ARG_MEMORY) {
            TRY(require_memory(exe, (unsigned)arg->bits));
            TRY(CALL(rt, SetKernelArg, step->kernel, next++, sizeof(cl_mem), &exe->handles[arg->bits]));
        } else if (arg->kind == CLTUNE_ARG_NULL) {
            TRY(CALL(rt, SetKernelArg, step->kernel, next++, sizeof none, &none));
        } else if (is_wide(arg)) {
            TRY(CALL(rt, SetKernelArg, step->kernel, next++, arg->size, bytes_of(arg)));
        } else {
            const void *value = arg->kind == CLTUNE_ARG_LOCAL ? NULL : &scalar;
            TRY(CALL(rt, SetKernelArg, step->kernel, next++, arg->size, value));
        }
    }
    if (step->packing) TRY(CALL(rt, SetKernelArg, step->kernel, next, step->packing->bytes, step->numbers));
    step->arguments_set = 1;
    return CLTUNE_OK;
}

INTERNAL void update_argument(cltune_executable *exe, Step *step, const cltune_arg *arg) {
    const cltune_scalar scalar = cltune_scalar_of(arg);
    const void *value = arg->kind == CLTUNE_ARG_LOCAL ? NULL : &scalar;
    step->arguments_set = step->arguments_set && !step->packing &&
                          !exe->runtime->cl.SetKernelArg(step->kernel, (cl_uint)(arg - step->args), arg->size, value);
}

INTERNAL cltune_status transfer(cltune_runtime *rt, const cltune_memory *image, cl_mem pixels, cl_mem buffer,
                                int to_buffer, const cl_event *after, cl_event *done) {
    const size_t origin[3] = {0, 0, 0}, region[3] = {image->width, image->height ? image->height : 1, 1};
    size_t offset = 0;
    cl_mem parent = NULL;
    /* PoCL 3.0 crashes on a copy between image and sub-buffer. */
    TRY(CALL(rt, GetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent, NULL));
    if (parent) {
        TRY(CALL(rt, GetMemObjectInfo, buffer, CL_MEM_OFFSET, sizeof offset, &offset, NULL));
        buffer = parent;
    }
    offset += image->offset;
    if (to_buffer) {
        return CALL(rt, EnqueueCopyImageToBuffer, rt->queue, pixels, buffer, origin, region, offset, !!after, after,
                    done);
    }
    return CALL(rt, EnqueueCopyBufferToImage, rt->queue, buffer, pixels, offset, origin, region, !!after, after, done);
}

INTERNAL cltune_status make_ready(cltune_executable *exe, Step *step) {
    if (step->plan.kind != CLTUNE_LAUNCH) return require_memory(exe, step->plan.image);
    return step->arguments_set ? CLTUNE_OK : set_arguments(exe, step);
}

/* Fills the launch's copied aliases, or with `writable` empties them. */
static cltune_status copy_aliases(cltune_executable *exe, const Step *step, int writable) {
    for (unsigned a = 0; a < step->plan.arg_count; a++) {
        const cltune_arg *arg = &step->args[a];
        const cltune_memory *image = arg->kind == CLTUNE_ARG_MEMORY ? &exe->memory[arg->bits] : NULL;
        if (!image || !image->writable != !writable || !is_copied_alias(exe, image)) continue;
        TRY(keep_order(exe->runtime));
        TRY(transfer(exe->runtime, image, exe->handles[arg->bits], exe->handles[image->buffer], writable, NULL, NULL));
        TRY(keep_order(exe->runtime));
    }
    return CLTUNE_OK;
}

INTERNAL int is_empty(const Step *step) {
    for (unsigned i = 0; step->plan.kind == CLTUNE_LAUNCH && i < step->plan.dimensions; i++) {
        if (!step->plan.global_size[i]) return 1;
    }
    return 0;
}

INTERNAL cltune_status enqueue(cltune_executable *exe, Step *step, const cl_event *after, cl_event *done) {
    cltune_runtime *rt = exe->runtime;
    const cltune_step *plan = &step->plan;
    if (exe->model && is_empty(step)) return CLTUNE_OK;
    TRY(make_ready(exe, step));
    TRY(keep_order(rt));
    if (plan->kind != CLTUNE_LAUNCH) {
        const cltune_memory *image = &exe->memory[plan->image];
        return transfer(rt, image, exe->handles[plan->image], exe->handles[image->buffer],
                        plan->kind == CLTUNE_IMAGE_TO_BUFFER, after, done);
    }
    TRY(copy_aliases(exe, step, 0));
    TRY(CALL(rt, EnqueueNDRangeKernel, rt->queue, step->kernel, plan->dimensions, NULL, plan->global_size,
             plan->local_size[0] ? plan->local_size : NULL, !!after, after, done));
    return copy_aliases(exe, step, 1);
}

INTERNAL int names_state(const cltune_executable *exe, const Step *step) {
    for (const cltune_arg *arg = step->args; arg < step->args + step->plan.arg_count; arg++) {
        if (arg->kind == CLTUNE_ARG_MEMORY && exe->memory[arg->bits].constant == STATE) return 1;
    }
    return 0;
}

cltune_status cltune_prepare(cltune_executable *exe) {
    exe->prepared = 0;
    for (unsigned i = 0; i < exe->preparation.count; i++) {
        Step *step = exe->preparation.items[i];
        if (!step->state_is_set_up) TRY(enqueue(exe, step, NULL, NULL));
        step->state_is_set_up = names_state(exe, step);
    }
    exe->prepared = 1;
    return CLTUNE_OK;
}

cltune_status cltune_reset(cltune_executable *exe) {
    if (exe->model && exe->model->shown.language) return cltune_rewind(&exe->model->shown, 0);
    for (unsigned i = 0; i < exe->memory_count; i++) {
        if (exe->handles[i] && exe->memory[i].constant == STATE) TRY(fill_with_zeros(exe, i));
    }
    EACH_STEP(step, exe) step->state_is_set_up = 0;
    exe->prepared = 0;
    return CLTUNE_OK;
}

INTERNAL cltune_status make_all_ready(cltune_executable *exe) {
    for (unsigned i = 0; i < exe->run.count; i++) TRY(make_ready(exe, exe->run.items[i]));
    return exe->prepared ? CLTUNE_OK : cltune_prepare(exe);
}

INTERNAL cltune_status enqueue_steps(cltune_executable *exe, const cl_event *after, cl_event *first, cl_event *last) {
    cltune_runtime *rt = exe->runtime;
    Step **const start = exe->run.items, **const end = start + exe->run.count;
    retire_recordings(exe);
    for (Step **step = start, **flushed = start; step < end; after = first = NULL) {
        if ((*step)->recording && exe->recordings == RECORDINGS_MADE && enqueue_recording(rt, (*step)->recording)) {
            step += (*step)->recorded_count;
        } else {
            TRY(enqueue(exe, *step, after, first ? first : step + 1 == end ? last : NULL));
            step++;
        }
        if (rt->flush_period && step < end && (size_t)(step - flushed) >= rt->flush_period) {
            TRY(CALL(rt, Flush, rt->queue));
            flushed = step;
        }
    }
    return CLTUNE_OK;
}

INTERNAL cltune_status enqueue_run(cltune_executable *exe) {
    TRY(make_all_ready(exe));
    TRY(enqueue_steps(exe, NULL, NULL, NULL));
    TRY(keep_order(exe->runtime));
    TRY(CALL(exe->runtime, Flush, exe->runtime->queue));
    record_when_due(exe);
    return CLTUNE_OK;
}

cltune_status cltune_run(cltune_executable *exe) {
    if (exe->model) TRY(begin_run(exe));
    return enqueue_run(exe);
}
