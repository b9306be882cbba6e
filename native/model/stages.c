/* Models whose sizes depend on data. Each stage but the last leaves such sizes in a buffer, and the host reads them. */
#include "model/model.h"

/* For a list of them. */
static unsigned decode_found_dim(Model *model) {
    const unsigned given = model->shown.dim_count;
    return given + (unsigned)read_below(&model->d.in, model->dim_count - given);
}

static unsigned decode_carried(Decoder *d) {
    unsigned index = 0;
    require(&d->in, !find_buffer(d->exe, decode_string(d), &index), "it names undeclared memory");
    return d->in.fault ? 0 : index;
}

static cltune_status set_found(Model *model, unsigned dim, int64_t size) {
    TRY(decoder_status(&model->d, "model"));
    if (size >= 0 && size <= INT32_MAX && allows(model, dim, (size_t)size)) {
        model->sizes[dim] = (size_t)size;
        return CLTUNE_OK;
    }
    return fail(model->d.exe->runtime, CLTUNE_ERROR_INPUT,
                "the size %s, which depends on the data, is %lld, and the model was exported for %s",
                model->shown.dims[dim].name, (long long)size, model->shown.dims[dim].values);
}

/* To a later stage, an infinity would look like one that the model was given. */
static cltune_status judge_floats(Model *model) {
    Decoder *d = &model->d;
    for (unsigned count = read_count(&d->in, 24); count--;) {
        const unsigned buffer = decode_carried(d);
        const cltune_dtype dtype = decode_dtype(d);
        const size_t size = decode_present_size(d);
        require(&d->in, size <= d->exe->memory[buffer].bytes, "a tensor does not fit its buffer");
        TRY(decoder_status(d, "model"));
        TRY(require_memory(d->exe, buffer));
        const Reader rest = d->in;
        unsigned char *data = malloc(size + 1);
        const cltune_status status = data ? read_at(d->exe, buffer, 1, 0, data, size) : no_memory(d->exe->runtime);
        const int is_finite = status || all_finite(data, size, dtype);
        free(data);
        TRY(is_finite ? status : judge_output(model, buffer));
        d->in = rest;
    }
    return CLTUNE_OK;
}

static cltune_status take_sizes(Model *model, const int64_t *found, unsigned count) {
    Decoder *d = &model->d;
    for (unsigned i = 0; i < count; i++) TRY(set_found(model, decode_found_dim(model), found[i]));
    evaluate(&d->expressions, model->sizes);
    for (unsigned derived = read_count(&d->in, 16); derived--;) {
        const unsigned dim = decode_found_dim(model);
        TRY(set_found(model, dim, d->expressions.instructions[decode_instruction(d)].value));
    }
    return decoder_status(d, "model");
}

/* The sizes are taken last, since finding an overflow runs the stage again. */
static cltune_status end_stage(Model *model, int64_t **found) {
    Decoder *d = &model->d;
    d->in = model->ran->ending;
    const unsigned buffer = decode_carried(d);
    const Reader floats = read_section(&d->in);
    const unsigned count = read_count(&d->in, 8);
    require(&d->in, count <= d->exe->memory[buffer].bytes / sizeof **found, "a tensor does not fit its buffer");
    TRY(decoder_status(d, "model"));
    const Reader dims = d->in;
    if (!(*found = calloc(count + 1, sizeof **found))) return no_memory(d->exe->runtime);
    TRY(require_memory(d->exe, buffer));
    TRY(read_after_run(model, buffer, *found, count * sizeof **found));
    d->in = floats;
    TRY(judge_floats(model));
    TRY(decoder_status(d, "model"));
    d->in = dims;
    return take_sizes(model, *found, count);
}

INTERNAL cltune_status run_early_stages(Model *model) {
    if (!model->last_stage) return CLTUNE_OK;
    model->has_failed = 1;
    for (model->stage = 0; model->stage < model->last_stage; model->stage++) {
        int64_t *found = NULL;
        TRY(use_sizes(model));
        TRY(begin_stage(model));
        TRY(enqueue_run(model->d.exe));
        const cltune_status status = end_stage(model, &found);
        free(found);
        TRY(status);
    }
    return use_sizes(model);
}

INTERNAL cltune_status find_output_ranks(Model *model) {
    Decoder *d = &model->d;
    EACH(Variant, variant, model->variants, model->variant_count) {
        if (variant->stage != model->last_stage) continue;
        d->in = variant->output_shapes;
        EACH(Port, output, model->outputs, model->shown.output_count) {
            output->tensor->rank = (unsigned)read_below(&d->in, MAX_RANK + 1);
            for (unsigned axis = 0; axis < output->tensor->rank; axis++) decode_instruction(d);
        }
        break;
    }
    return decoder_status(d, "model");
}
