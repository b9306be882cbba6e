/* A model's dimensions, and giving its tensors and steps the sizes that follow from them. */
#include "model/model.h"

static int64_t value_of(const Model *model, unsigned instruction) {
    return model->d.expressions.instructions[instruction].value;
}

INTERNAL int decode_holds(Decoder *d) {
    enum { EQUAL, NOT_EQUAL, AT_LEAST, RELATIONS };
    int holds = 1;
    for (unsigned count = read_count(&d->in, 16); count--;) {
        const int64_t value = d->expressions.instructions[decode_instruction(d)].value;
        const size_t relation = read_below(&d->in, RELATIONS);
        holds &= relation == AT_LEAST ? value >= 0 : !value == (relation == EQUAL);
    }
    return holds;
}

static int conditions_hold(Model *model, Reader conditions) {
    model->d.in = conditions;
    return decode_holds(&model->d);
}

/* False where the type cannot hold the value. */
static int scalar_bits(int64_t value, cltune_dtype dtype, uint64_t *bits) {
    const uint64_t mask = UINT64_MAX >> (64 - 8 * DTYPES[dtype].size);
    const float number = (float)value;
    uint32_t word;
    memcpy(&word, &number, sizeof word);
    *bits = dtype == CLTUNE_FLOAT32 ? word : (uint64_t)value & mask;
    if (starts_with(DTYPES[dtype].name, "int")) return (uint64_t)(value < 0 ? ~value : value) <= mask / 2;
    return dtype == CLTUNE_FLOAT32 || (*DTYPES[dtype].name == 'u' && (uint64_t)value <= mask);
}

/* The next run makes one of the new size. */
static void drop_image(cltune_executable *exe, const Part *part, unsigned index) {
    cltune_runtime *rt = exe->runtime;
    if (!exe->handles[index]) return;
    if (rt->drops_buffer_images && !exe->memory[index].height) rt->cl.Finish(rt->queue);
    release_memory(exe, index);
    EACH(Step, step, part->steps, part->step_count) step->arguments_set &= !step_uses(exe, step, index);
}

INTERNAL cltune_status apply_patches(Model *model, const Part *part) {
    cltune_executable *exe = model->d.exe;
    EACH(Patch, patch, part->patches, part->patch_count) {
        const int64_t value = value_of(model, patch->instruction);
        uint64_t bits = (uint64_t)value;
        if (patch->size ? value < 0 || (size_t)bits != bits : !scalar_bits(value, patch->dtype, &bits)) {
            return damaged_model(exe->runtime, "a size is out of range");
        }
        if (bits == (patch->size ? *patch->size : patch->arg->bits)) continue;
        if (patch->size) *patch->size = (size_t)bits;
        else patch->arg->bits = bits;
        if (patch->arg) update_argument(exe, patch->step, patch->arg);
        if (patch->step) patch->step->state_is_set_up = 0;
        else drop_image(exe, part, patch->image);
        if (!patch->step || !patch->step->prepares) note_new_sizes(exe);
    }
    return CLTUNE_OK;
}

static void decode_shape(Model *model, Port *port) {
    Decoder *d = &model->d;
    cltune_tensor *tensor = port->tensor;
    size_t bytes = DTYPES[tensor->dtype].size;
    int fits = 1;
    tensor->rank = (unsigned)read_below(&d->in, MAX_RANK + 1);
    for (unsigned axis = 0; axis < tensor->rank; axis++) {
        const Reader before = d->in;
        const Instruction *size = &d->expressions.instructions[decode_instruction(d)];
        port->dims[axis] = size->operation == OP_DIMENSION ? model->shown.dims[size->left].name : NULL;
        port->is_sized |= size->operation != OP_CONSTANT;
        d->in = before;
        port->shape[axis] = decode_present_size(d);
        fits = !port->shape[axis] || !bytes || (fits && port->shape[axis] <= SIZE_MAX / bytes);
        bytes = fits ? bytes * port->shape[axis] : 1;
    }
    fits = fits && (tensor->fixed ? bytes == tensor->capacity : bytes <= tensor->capacity);
    tensor->bytes = require(&d->in, fits, "a tensor does not fit its buffer") ? bytes : 0;
}

INTERNAL cltune_status use_sizes(Model *model) {
    Decoder *d = &model->d;
    evaluate(&d->expressions, model->sizes);
    model->is_applied = 0;
    model->variant = NULL;
    EACH(Port, input, model->inputs, model->shown.input_count) {
        d->in = input->stored_shape;
        decode_shape(model, input);
        TRY(decoder_status(d, "model"));
    }
    EACH(Variant, variant, model->variants, model->variant_count) {
        if (variant->stage != model->stage || !conditions_hold(model, variant->conditions)) continue;
        const unsigned outputs = model->stage == model->last_stage ? model->shown.output_count : 0;
        d->in = variant->output_shapes;
        EACH(Port, output, model->outputs, outputs) decode_shape(model, output);
        TRY(decoder_status(d, "model"));
        model->variant = variant;
        break;
    }
    return CLTUNE_OK;
}

static int has_dim(const Port *input, const cltune_dim *dim) {
    for (unsigned axis = 0; axis < input->tensor->rank; axis++) {
        if (input->dims[axis] == dim->name) return 1;
    }
    return 0;
}

/* The message is `start`, the name and size of each dimension that `input` has or with NULL of all, and `end`. */
static cltune_status fail_at_sizes(Model *model, const Port *input, const char *start, const char *end) {
    cltune_runtime *rt = model->d.exe->runtime;
    const int has_found = !input && model->stage;
    const cltune_status status = has_found ? CLTUNE_ERROR_INPUT : CLTUNE_ERROR_USAGE;
    Bytes sizes = {0};
    for (unsigned i = 0; i < (has_found ? model->dim_count : model->shown.dim_count); i++) {
        const cltune_dim *dim = &model->shown.dims[i];
        if (input ? !has_dim(input, dim) : dim->low == dim->high) continue;
        append_text(&sizes, sizes.size ? ", " : "");
        append_text(&sizes, dim->name);
        append_number(&sizes, "=", model->sizes[i]);
    }
    fail(rt, status, "%s %s%s", start, sizes.data ? sizes.data : "its sizes", end);
    clear(&sizes);
    return status;
}

static cltune_status require_set(Model *model, const Port *input) {
    for (unsigned i = 0; i < model->shown.dim_count; i++) {
        const cltune_dim *dim = &model->shown.dims[i];
        if (model->dims[i].is_set || (input && !has_dim(input, dim))) continue;
        return fail(model->d.exe->runtime, CLTUNE_ERROR_USAGE,
                    "the dimension %s has no size yet: give cltune_set_dim one of %s", dim->name, dim->values);
    }
    return CLTUNE_OK;
}

INTERNAL cltune_status wrong_input_size(Model *model, const Port *input, size_t size) {
    char start[400], end[64];
    TRY(require_set(model, input));
    snprintf(start, sizeof start, "the input %.200s has %llu bytes with", input->tensor->name,
             (unsigned long long)input->tensor->bytes);
    snprintf(end, sizeof end, ", but it was given %llu", (unsigned long long)size);
    return fail_at_sizes(model, input, start, end);
}

INTERNAL int allows(const Model *model, unsigned dim, size_t size) {
    Reader spans = model->dims[dim].spans;
    int is_allowed = 0;
    for (unsigned count = read_count(&spans, 16); count--;) {
        const size_t low = read_size(&spans), high = read_size(&spans);
        is_allowed |= low <= size && size <= high;
    }
    return is_allowed;
}

cltune_status cltune_set_dim(cltune_executable *exe, const char *name, size_t size) {
    Model *model = exe->model;
    for (unsigned i = 0; model && i < model->shown.dim_count; i++) {
        if (strcmp(model->shown.dims[i].name, name) != 0) continue;
        if (!allows(model, i, size)) {
            return fail(exe->runtime, CLTUNE_ERROR_USAGE, "the model was exported for %s=%s, and not for %llu", name,
                        model->shown.dims[i].values, (unsigned long long)size);
        }
        model->dims[i].is_set = 1;
        if (model->sizes[i] == size) return CLTUNE_OK;
        model->sizes[i] = size;
        model->stage = 0;
        return use_sizes(model);
    }
    return fail(exe->runtime, CLTUNE_ERROR_USAGE, "the model has no dimension called '%s'", name);
}

static cltune_status apply_layer(Model *model, Layer *layer) {
    EACH(Case, next, layer->taken->cases, layer->taken->case_count) {
        if (!conditions_hold(model, next->conditions)) continue;
        if (layer->present != next->plan->part) note_new_sizes(model->d.exe);
        layer->present = next->plan->part;
        if (!layer->in_run) list_steps(model->d.exe, next->plan->part);
        return apply_patches(model, next->plan->part);
    }
    return damaged_model(model->d.exe->runtime, "a step has no plan for these sizes");
}

INTERNAL cltune_status apply_sizes(Model *model) {
    cltune_executable *exe = model->d.exe;
    TRY(require_set(model, NULL));
    if (model->is_applied) return CLTUNE_OK;
    if (!model->variant) return fail_at_sizes(model, NULL, "the model cannot run with", "");
    exe->preparation.count = exe->run.count = 0;
    exe->prepared = 0;
    if (model->variant != model->ran) note_new_sizes(exe);
    EACH(Layer, layer, model->variant->layers, model->variant->layer_count) {
        TRY(apply_layer(model, layer));
        if (layer->in_run && layer == model->variant->layers + layer->in_run->first) TRY(apply_layer(model, layer->in_run));
    }
    model->is_applied = 1;
    return CLTUNE_OK;
}
