/* Reading a model's file from its start to its end, and checking what comes. */
#include "model/model.h"

INTERNAL cltune_status damaged_model(cltune_runtime *rt, const char *fault) {
    return fail(rt, CLTUNE_ERROR_PLAN, "the model is damaged: %s", fault);
}

INTERNAL cltune_status read_chunk(cltune_runtime *rt, ModelFile *file, uint64_t left, size_t *size) {
    *size = left < MODEL_CHUNK ? (size_t)left : MODEL_CHUNK;
    for (size_t done = 0, count; done < *size; done += count) {
        count = file->next(file->source, file->chunk + done, *size - done);
        if (!count || count > *size - done) return damaged_model(rt, "it ends early");
    }
    return CLTUNE_OK;
}

/* A chunk at a time, so that a damaged length takes no more memory than the file has bytes. */
INTERNAL cltune_status read_checked(cltune_runtime *rt, ModelFile *file, uint64_t size, uint64_t crc, Bytes *to,
                                    const char *fault) {
    uint32_t found = 0;
    for (size_t count; size; size -= count) {
        TRY(read_chunk(rt, file, size, &count));
        found = checksum_after(rt, found, file->chunk, count);
        if (to) append(to, file->chunk, count);
    }
    if (to && to->failed) return no_memory(rt);
    return found == crc ? CLTUNE_OK : damaged_model(rt, fault);
}

INTERNAL cltune_status read_description(cltune_executable *exe, ModelFile *file, Reader *in) {
    cltune_runtime *rt = exe->runtime;
    const unsigned char *header = (const unsigned char *)file->chunk;
    unsigned char *kept = NULL;
    Bytes description = {0};
    cltune_status status;
    uint64_t length;
    size_t size;
    if (read_chunk(rt, file, 32, &size) || memcmp(header, "cltmodel", 8) != 0) {
        return fail(rt, CLTUNE_ERROR_PLAN, "this is not a model that cltune exported");
    }
    if (!(file->version = little_endian(header + 8, 8)) || file->version > MODEL_VERSION) {
        return fail(rt, CLTUNE_ERROR_PLAN, "the model has version %llu of the format, and this runtime reads 1 to %d",
                    (unsigned long long)file->version, MODEL_VERSION);
    }
    if ((length = little_endian(header + 16, 8)) > INT32_MAX || !length) return damaged_model(rt, "a length is wrong");
    status = read_checked(rt, file, length, little_endian(header + 24, 8), &description,
                          "the checksum of its description is wrong");
    if (!status && (kept = keep(exe, description.size, 1))) {
        in->next = memcpy(kept, description.data, description.size);
        in->end = kept + description.size;
        in->is_compact = file->version > 1;
    }
    clear(&description);
    return status || kept ? status : no_memory(rt);
}
