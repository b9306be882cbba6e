/* An executable's buffers and images. */
#include "model/model.h"

INTERNAL int step_uses(const cltune_executable *exe, const Step *step, unsigned index) {
    const unsigned image = step->plan.image;
    if (step->plan.kind != CLTUNE_LAUNCH) return image == index || exe->memory[image].buffer == index;
    for (unsigned a = 0; a < step->plan.arg_count; a++) {
        const cltune_memory *memory = step->args[a].kind == CLTUNE_ARG_MEMORY ? &exe->memory[step->args[a].bits] : NULL;
        if (memory && (step->args[a].bits == index || (memory->alias_pitch && memory->buffer == index))) return 1;
    }
    return 0;
}

static void mark_changed(cltune_executable *exe, unsigned index) {
    for (unsigned i = 0; i < exe->preparation.count; i++) {
        if (step_uses(exe, exe->preparation.items[i], index)) exe->prepared = 0;
    }
}

INTERNAL void release_memory(cltune_executable *exe, unsigned index) {
    if (exe->handles[index]) exe->runtime->cl.ReleaseMemObject(exe->handles[index]);
    exe->handles[index] = NULL;
}

INTERNAL void replace_handle(cltune_executable *exe, unsigned index, cl_mem handle) {
    for (unsigned i = 0; i < exe->memory_count; i++) {
        if (i == index || (exe->memory[i].alias_pitch && exe->memory[i].buffer == index)) release_memory(exe, i);
    }
    exe->handles[index] = handle;
    EACH_STEP(step, exe) {
        if (!step_uses(exe, step, index)) continue;
        step->arguments_set = step->state_is_set_up = 0;
        note_new_memory(exe, step);
    }
    mark_changed(exe, index);
}

INTERNAL cltune_status find_buffer(cltune_executable *exe, const char *name, unsigned *index) {
    for (*index = 0; *index < exe->memory_count; ++*index) {
        if (exe->memory[*index].kind != CLTUNE_IMAGE && strcmp(exe->memory[*index].name, name) == 0) return CLTUNE_OK;
    }
    return fail(exe->runtime, CLTUNE_ERROR_USAGE, "the plan has no tensor called '%s'", name);
}

static cltune_status require_size(cltune_executable *exe, unsigned index, size_t size) {
    const cltune_memory *memory = &exe->memory[index];
    if (size >= memory->bytes) return CLTUNE_OK;
    return fail(exe->runtime, CLTUNE_ERROR_USAGE, "'%s' needs %llu bytes, and its buffer has %llu", memory->name,
                (unsigned long long)memory->bytes, (unsigned long long)size);
}

cltune_status cltune_set_buffer(cltune_executable *exe, const char *name, struct _cl_mem *buffer) {
    unsigned index;
    size_t size = 0;
    TRY(find_buffer(exe, name, &index));
    if (buffer && buffer == exe->handles[index]) return CLTUNE_OK;
    TRY(CALL(exe->runtime, GetMemObjectInfo, buffer, CL_MEM_SIZE, sizeof size, &size, NULL));
    TRY(require_size(exe, index, size));
    TRY(CALL(exe->runtime, RetainMemObject, buffer));
    replace_handle(exe, index, buffer);
    note_new_buffer(exe, index, 1);
    return CLTUNE_OK;
}

INTERNAL cltune_status create_buffer(cltune_runtime *rt, uint64_t size, cl_mem *buffer) {
    cl_int code = -61; /* CL_INVALID_BUFFER_SIZE, for what a 32-bit size_t cannot hold */
    if ((size_t)size == size) {
        *buffer = rt->cl.CreateBuffer(rt->context, CL_MEM_READ_WRITE, size ? (size_t)size : 1, NULL, &code);
    }
    return check(rt, "clCreateBuffer", code);
}

cltune_status cltune_allocate(cltune_executable *exe, const char *name, size_t size) {
    unsigned index;
    cl_mem buffer = NULL;
    TRY(find_buffer(exe, name, &index));
    TRY(require_size(exe, index, size));
    TRY(create_buffer(exe->runtime, size, &buffer));
    replace_handle(exe, index, buffer);
    note_new_buffer(exe, index, 0);
    return CLTUNE_OK;
}

INTERNAL cltune_status create_image(cltune_runtime *rt, const cltune_memory *image, cl_uint order, cl_mem aliased,
                                    cl_mem *created) {
    const cl_image_format format = {order, DTYPES[image->dtype].channel_type};
    const cl_uint type = image->height ? CL_MEM_OBJECT_IMAGE2D : CL_MEM_OBJECT_IMAGE1D_BUFFER;
    const size_t pitch = image->height ? image->alias_pitch : 0;
    const uint64_t flags = image->writable ? CL_MEM_WRITE_ONLY : CL_MEM_READ_ONLY;
    cl_mem own = NULL; /* a buffer image has no memory of its own, and retains the buffer under it */
    if (!image->height && !aliased) TRY(create_buffer(rt, 4ull * image->width * DTYPES[image->dtype].size, &own));
    const cl_image_desc description = {type, image->width, image->height, 0, 0, pitch, 0, 0, 0, own ? own : aliased};
    cl_int code;
    *created = rt->cl.CreateImage(rt->context, flags, &format, &description, NULL, &code);
    if (own) rt->cl.ReleaseMemObject(own);
    return check(rt, "clCreateImage", code);
}

INTERNAL int is_copied_alias(const cltune_executable *exe, const cltune_memory *image) {
    cl_mem parent = NULL;
    if (!image->alias_pitch) return 0;
    exe->runtime->cl.GetMemObjectInfo(exe->handles[image->buffer], CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent,
                                      NULL);
    return parent != NULL;
}

INTERNAL cltune_status require_memory(cltune_executable *exe, unsigned index) {
    const cltune_memory *memory = &exe->memory[index];
    cl_mem *handle = &exe->handles[index];
    if (*handle) return CLTUNE_OK;
    if (memory->kind == CLTUNE_IMAGE) {
        cltune_memory image = *memory;
        TRY(require_memory(exe, image.buffer));
        if (is_copied_alias(exe, &image)) image.alias_pitch = 0;
        return create_image(exe->runtime, &image, CL_RGBA, image.alias_pitch ? exe->handles[image.buffer] : NULL,
                            handle);
    }
    if (memory->kind == CLTUNE_SCRATCH || memory->bytes) return create_buffer(exe->runtime, memory->bytes, handle);
    return fail(exe->runtime, CLTUNE_ERROR_USAGE, "the tensor '%s' has no buffer", memory->name);
}

INTERNAL cltune_status fill_with_zeros(cltune_executable *exe, unsigned index) {
    cltune_runtime *rt = exe->runtime;
    const size_t size = (size_t)exe->memory[index].bytes;
    TRY(require_memory(exe, index));
    TRY(keep_order(rt));
    if (!size) return CLTUNE_OK;
    return CALL(rt, EnqueueFillBuffer, rt->queue, exe->handles[index], "", 1, 0, size, 0, NULL, NULL);
}

cltune_status cltune_write(cltune_executable *exe, const char *name, const void *data, size_t size) {
    cltune_runtime *rt = exe->runtime;
    unsigned index;
    TRY(find_buffer(exe, name, &index));
    if (exe->model) TRY(check_input(exe, index, data, size));
    if (exe->model && !size) return CLTUNE_OK;
    if (!exe->handles[index] && !exe->memory[index].bytes) TRY(cltune_allocate(exe, name, size));
    TRY(require_memory(exe, index));
    mark_changed(exe, index);
    TRY(keep_order(rt));
    return CALL(rt, EnqueueWriteBuffer, rt->queue, exe->handles[index], 1, 0, size, data, 0, NULL, NULL);
}

INTERNAL cltune_status read_at(cltune_executable *exe, unsigned index, cl_uint waits, size_t at, void *data,
                               size_t size) {
    cltune_runtime *rt = exe->runtime;
    if (exe->model && !size) return waits ? CALL(rt, Finish, rt->queue) : CLTUNE_OK;
    TRY(keep_order(rt));
    return CALL(rt, EnqueueReadBuffer, rt->queue, exe->handles[index], waits, at, size, data, 0, NULL, NULL);
}

cltune_status cltune_read(cltune_executable *exe, const char *name, void *data, size_t size) {
    cltune_runtime *rt = exe->runtime;
    unsigned index;
    TRY(find_buffer(exe, name, &index));
    if (!exe->handles[index]) return fail(rt, CLTUNE_ERROR_USAGE, "nothing has written the tensor '%s'", name);
    if (exe->model && exe->model->run) return read_output(exe, index, data, size);
    return read_at(exe, index, 1, 0, data, size);
}
