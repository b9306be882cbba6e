/* Loading a bundle's model. */
#include <time.h>

#include "model/model.h"

static void decode_dims(Model *model) {
    Decoder *d = &model->d;
    const unsigned count = read_count(&d->in, 40);
    cltune_dim *shown = decoder_keep(d, count, sizeof *shown);
    model->dims = decoder_keep(d, count, sizeof *model->dims);
    model->sizes = decoder_keep(d, count, sizeof *model->sizes);
    for (unsigned i = 0; i < count && !d->in.fault; i++) {
        shown[i].name = decode_string(d);
        shown[i].values = decode_string(d);
        shown[i].low = INT32_MAX;
        model->dims[i].spans = d->in;
        for (unsigned spans = read_count(&d->in, 16); spans--;) {
            const size_t low = read_below(&d->in, 1u << 31), high = read_below(&d->in, 1u << 31);
            if (low < shown[i].low) shown[i].low = low;
            if (high > shown[i].high) shown[i].high = high;
        }
        require(&d->in, shown[i].low <= shown[i].high, "a dimension has no size");
        model->sizes[i] = shown[i].high;
        model->dims[i].is_set = shown[i].low == shown[i].high;
    }
    model->shown.dims = shown;
    model->dim_count = count;
    model->shown.dim_count = count - (unsigned)read_below(&d->in, (uint64_t)count + 1);
}

/* A name and its bytes. */
static unsigned decode_buffer(Decoder *d, size_t *bytes) {
    const unsigned known = d->exe->memory_count, index = decode_declaration(d, CLTUNE_SCRATCH);
    require(&d->in, index == known, "two pieces of memory have one name");
    d->exe->memory[index].bytes = *bytes = read_size(&d->in);
    return index;
}

static void decode_port(Decoder *d, Port *port) {
    cltune_tensor *tensor = port->tensor;
    size_t fixed_size;
    tensor->name = decode_string(d);
    port->buffer = decode_buffer(d, &tensor->capacity);
    tensor->dtype = decode_dtype(d);
    port->stored_shape = read_section(&d->in);
    tensor->fixed = read_bytes(&d->in, &fixed_size);
    if (!fixed_size) tensor->fixed = NULL;
    require(&d->in, !fixed_size || fixed_size == tensor->capacity, "a tensor does not fit its buffer");
}

static Port *decode_port_list(Decoder *d, void (*decode_one)(Decoder *, Port *), const cltune_tensor **shown,
                              unsigned *count) {
    Port *ports = decoder_keep(d, *count = read_count(&d->in, 40), sizeof *ports);
    cltune_tensor *tensor = decoder_keep(d, *count, sizeof *tensor);
    *shown = tensor;
    for (Port *port = ports; !d->in.fault && port < ports + *count; port++, tensor++) {
        port->tensor = tensor;
        tensor->shape = port->shape;
        tensor->dims = port->dims;
        decode_one(d, port);
        tensor->buffer = d->exe->memory[port->buffer].name;
        if (tensor->fixed && !d->in.fault) port->found = decoder_keep(d, tensor->capacity, 1);
    }
    return ports;
}

INTERNAL void decode_ports(Model *model, void (*decode_one)(Decoder *, Port *)) {
    model->inputs = decode_port_list(&model->d, decode_one, &model->shown.inputs, &model->shown.input_count);
    model->outputs = decode_port_list(&model->d, decode_one, &model->shown.outputs, &model->shown.output_count);
}

/* All that comes before the needs and the devices. */
static Weights *decode_common(Model *model, unsigned *count) {
    Decoder *d = &model->d;
    Weights *weights;
    size_t bytes;
    d->version = WIRE_VERSION;
    decode_tables(d);
    if (!d->in.fault) decode_dims(model);
    if (!d->in.fault) decode_expressions(d, model->dim_count);
    if (d->in.fault) return NULL;
    model->plans = decoder_keep(d, model->plan_count = read_count(&d->in, 40), sizeof *model->plans);
    for (unsigned i = 0; i < model->plan_count && !d->in.fault; i++) model->plans[i].bytes = read_section(&d->in);
    decode_ports(model, decode_port);
    model->status_buffer = decode_buffer(d, &model->status_bytes);
    if (require(&d->in, model->status_bytes <= MODEL_CHUNK, "its status buffer is too large") && model->status_bytes) {
        model->status = decoder_keep(d, model->status_bytes, 1);
    }
    for (unsigned carried = read_count(&d->in, 16); carried-- && !d->in.fault;) decode_buffer(d, &bytes);
    weights = decoder_keep(d, *count = read_count(&d->in, 24), sizeof *weights);
    for (unsigned i = 0; i < *count && !d->in.fault; i++) {
        weights[i].buffer = decode_buffer(d, &bytes);
        weights[i].bytes = bytes;
        weights[i].crc = read_number(&d->in);
    }
    if (!d->in.fault) decode_language(model);
    return weights;
}

static cltune_status read_second_format(Model *model, ModelFile *file) {
    cltune_executable *exe = model->d.exe;
    unsigned count = 0;
    const Weights *weights = decode_common(model, &count);
    TRY(decoder_status(&model->d, "model"));
    if (model->language) TRY(require_room(model, weights, count));
    TRY(read_targets(model, file));
    TRY(take_choices(model));
    TRY(load_weights(exe, file, weights, count));
    /* So that a first run at any size has only to change some numbers. */
    EACH_STEP(step, exe) {
        if (!step->runs_once && !is_empty(step)) TRY(make_ready(exe, step));
    }
    EACH(Port, output, model->outputs, model->shown.output_count) TRY(require_memory(exe, output->buffer));
    if (model->status) TRY(fill_with_zeros(exe, model->status_buffer));
    TRY(cltune_reset(exe));
    if (model->language) TRY(start_language(model));
    if (model->last_stage) TRY(find_output_ranks(model));
    return use_sizes(model);
}

static cltune_status read_model(cltune_executable *exe, ModelFile *file) {
    cltune_runtime *rt = exe->runtime;
    Model *model = exe->model = keep(exe, 1, sizeof *model);
    cltune_status status;
    if (!model || !file->chunk) return no_memory(rt);
    model->d.exe = model->shown.executable = exe;
    model->seed = (uint32_t)time(NULL) * 2654435761u ^ (uint32_t)clock() << 12 ^ (uint32_t)((uintptr_t)model >> 4);
    TRY(report_progress(rt, rt->done = 0));
    TRY(read_description(exe, file, &model->d.in));
    status = (file->version == 1 ? read_first_format : read_second_format)(model, file);
    EACH(WireProgram, program, model->d.programs, model->d.program_count) clear(&program->binary);
    return status ? status : report_progress(rt, 1);
}

cltune_status cltune_read_model(cltune_runtime *rt, size_t (*next)(void *, void *, size_t), void *source,
                                cltune_model *model) {
    ModelFile file = {0};
    cltune_executable *exe;
    cltune_status status;
    memset(model, 0, sizeof *model);
    TRY(new_executable(rt, &exe));
    file.next = next;
    file.source = source;
    file.chunk = malloc(MODEL_CHUNK);
    status = read_model(exe, &file);
    free(file.chunk);
    if (!release_on_failure(&exe, status)) *model = exe->model->shown;
    return status;
}

static size_t next_of_file(void *file, void *data, size_t size) { return fread(data, 1, size, file); }

cltune_status cltune_load_model(cltune_runtime *rt, const char *path, cltune_model *model) {
    FILE *file = fopen(path, "rb");
    cltune_status status;
    memset(model, 0, sizeof *model);
    if (!file) return fail(rt, CLTUNE_ERROR_USAGE, "cannot read %s: %s", path, strerror(errno));
    status = cltune_read_model(rt, next_of_file, file, model);
    fclose(file);
    return status;
}
