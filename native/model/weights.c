/* Uploading a model's weights. They are prepared as they arrive, so the device holds few in two forms at a time. */
#include "model/model.h"

#define FOR_GOOD UINT32_MAX

static unsigned raise_mark(unsigned *mark, unsigned least, unsigned found) {
    if (*mark < least) *mark = least;
    return *mark > found ? *mark : found;
}

/* Raises the marks of the step's memory to `least`, and gives the greatest of them. */
static unsigned raise_marks(const cltune_executable *exe, const Step *step, unsigned *marks, unsigned least) {
    unsigned found = 0;
    if (step->plan.kind != CLTUNE_LAUNCH) {
        found = raise_mark(&marks[step->plan.image], least, 0);
        return raise_mark(&marks[exe->memory[step->plan.image].buffer], least, found);
    }
    EACH(cltune_arg, arg, step->args, step->plan.arg_count) {
        if (arg->kind != CLTUNE_ARG_MEMORY) continue;
        found = raise_mark(&marks[arg->bits], least, found);
        if (exe->memory[arg->bits].alias_pitch) found = raise_mark(&marks[exe->memory[arg->bits].buffer], least, found);
    }
    return found;
}

/* Time counts the weights that have arrived, from 1 for none. Sets when each step is due, and in `last` when each piece
 * of memory is last used, which is 0 for never. */
static void find_times(cltune_executable *exe, unsigned *arrival, unsigned *last) {
    for (const Part *part = exe->parts; part; part = part->next) {
        unsigned due = 1;
        EACH(Step, step, part->steps, part->step_count) {
            if (step->is_spent) release_kernel(exe->runtime, step);
            if (step->is_spent) continue;
            if (step->runs_once) step->due = due = raise_mark(&due, raise_marks(exe, step, arrival, 0), 0);
            raise_marks(exe, step, last, step->runs_once ? due : FOR_GOOD);
        }
    }
}

static cltune_status prepare_due(cltune_executable *exe, const unsigned *last, unsigned now) {
    int has_run = 0;
    for (const Part *part = exe->parts; part; part = part->next) {
        EACH(Step, step, part->steps, part->preparation_count) {
            if (step->due != now) continue;
            TRY(enqueue(exe, step, NULL, NULL));
            has_run = 1;
        }
    }
    if (!has_run) return CLTUNE_OK;
    TRY(CALL(exe->runtime, Finish, exe->runtime->queue));
    for (unsigned index = exe->memory_count; index-- > 0;) {
        if (last[index] == now) release_memory(exe, index);
    }
    return CLTUNE_OK;
}

typedef struct {
    ModelFile *file;
    double done, per_byte; /* progress */
    /* Where the device shares the host's memory: */
    MapBuffer map;
    UnmapBuffer unmap;
} Upload;

/* The checksum is taken from the chunk, since a mapping may be uncached. */
static cltune_status copy_chunks(cltune_runtime *rt, Upload *upload, const Weights *weights, cl_mem buffer,
                                 char *mapped) {
    const char *chunk = upload->file->chunk;
    uint32_t crc = 0;
    for (size_t at = 0, size; at < weights->bytes; at += size) {
        TRY(read_chunk(rt, upload->file, weights->bytes - at, &size));
        crc = checksum_after(rt, crc, chunk, size);
        if (mapped) memcpy(mapped + at, chunk, size);
        else if (buffer) TRY(CALL(rt, EnqueueWriteBuffer, rt->queue, buffer, 1, at, size, chunk, 0, NULL, NULL));
        TRY(report_progress(rt, upload->done += (double)size * upload->per_byte));
    }
    return crc == weights->crc ? CLTUNE_OK : damaged_model(rt, "the checksum of some weights is wrong");
}

static cltune_status upload_weights(cltune_executable *exe, Upload *upload, const Weights *weights) {
    cltune_runtime *rt = exe->runtime;
    cltune_status status;
    char *mapped = NULL;
    cl_mem buffer;
    cl_int code = 0;
    TRY(require_memory(exe, weights->buffer));
    buffer = exe->handles[weights->buffer];
    if (upload->unmap && weights->bytes) {
        mapped = upload->map(rt->queue, buffer, 1, CL_MAP_WRITE_INVALIDATE_REGION, 0, (size_t)weights->bytes, 0, NULL,
                             NULL, &code);
    }
    status = copy_chunks(rt, upload, weights, buffer, mapped);
    code = mapped ? upload->unmap(rt->queue, buffer, mapped, 0, NULL, NULL) : 0;
    return status ? status : check(rt, "clEnqueueUnmapMemObject", code);
}

INTERNAL cltune_status load_weights(cltune_executable *exe, ModelFile *file, const Weights *weights, unsigned count) {
    cltune_runtime *rt = exe->runtime;
    unsigned *arrival = keep(exe, exe->memory_count, sizeof *arrival);
    unsigned *last = keep(exe, exe->memory_count, sizeof *last);
    Upload upload = {NULL, TRIED, 0, NULL, NULL};
    double total = 1;
    if (!arrival || !last) return no_memory(rt);
    for (unsigned i = 0; i < count; i++) {
        if (arrival[weights[i].buffer]) return damaged_model(rt, "two weights have one name");
        arrival[weights[i].buffer] = i + 2;
        total += (double)weights[i].bytes;
    }
    upload.file = file;
    upload.per_byte = (1 - TRIED) / total;
    if (device_number(rt, CL_DEVICE_HOST_UNIFIED_MEMORY) && find_function(rt, &upload.map, "clEnqueueMapBuffer")) {
        find_function(rt, &upload.unmap, "clEnqueueUnmapMemObject");
    }
    find_times(exe, arrival, last);
    TRY(prepare_due(exe, last, 1));
    for (unsigned i = 0; i < count; i++) {
        /* Those that only another device reads are passed over. */
        TRY(last[weights[i].buffer] ? upload_weights(exe, &upload, &weights[i])
                                    : copy_chunks(rt, &upload, &weights[i], NULL, NULL));
        TRY(prepare_due(exe, last, i + 2));
    }
    EACH_STEP(step, exe) {
        if (step->runs_once) release_kernel(rt, step);
    }
    return file->next(file->source, file->chunk, 1) ? damaged_model(rt, "bytes follow its end") : CLTUNE_OK;
}
