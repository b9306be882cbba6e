/* Models of format 1, which hold one plan for one size. */
#include "model/model.h"

/* The index of the buffer of the next name, which the plan must declare with its size. */
static unsigned read_buffer(cltune_executable *exe, Reader *in) {
    unsigned index = 0;
    const int found = !find_buffer(exe, read_text(in), &index) && exe->memory[index].kind == CLTUNE_SCRATCH;
    return require(in, found && (size_t)exe->memory[index].bytes == exe->memory[index].bytes,
                   "it names a buffer that its plan lacks") ? index : 0;
}

static void read_port(Decoder *d, Port *port) {
    cltune_tensor *tensor = port->tensor;
    Reader *in = &d->in;
    size_t fixed_size;
    tensor->name = read_text(in);
    port->buffer = read_buffer(d->exe, in);
    tensor->dtype = dtype_called(in, read_text(in));
    tensor->rank = (unsigned)read_below(in, MAX_RANK + 1);
    tensor->bytes = DTYPES[tensor->dtype].size;
    for (unsigned axis = 0; axis < tensor->rank; axis++) tensor->bytes *= port->shape[axis] = read_size(in);
    tensor->fixed = read_bytes(in, &fixed_size);
    if (!fixed_size) tensor->fixed = NULL;
    tensor->capacity = tensor->bytes;
    require(in, tensor->bytes == d->exe->memory[port->buffer].bytes && (!fixed_size || fixed_size == tensor->bytes),
            "a tensor does not fit its buffer");
}

INTERNAL cltune_status read_first_format(Model *model, ModelFile *file) {
    static const Variant only = {0};
    Decoder *d = &model->d;
    cltune_executable *exe = d->exe;
    Reader rest = d->in;
    const Reader plan = read_section(&rest);
    char cause[4096];
    Weights *weights;
    unsigned count;
    memset(&d->in, 0, sizeof d->in);
    TRY(decode(d, plan.next, (size_t)(plan.end - plan.next)));
    d->in = rest;
    model->shown.device = read_text(&d->in);
    decode_ports(model, read_port);
    weights = decoder_keep(d, count = read_count(&d->in, 24), sizeof *weights);
    for (unsigned i = 0; i < count && !d->in.fault; i++) {
        read_number(&d->in); /* how much of the preparation can run before them, which `load_weights` finds itself */
        weights[i].bytes = exe->memory[weights[i].buffer = read_buffer(exe, &d->in)].bytes;
        weights[i].crc = read_number(&d->in);
    }
    require(&d->in, d->in.next == d->in.end, "bytes follow its end");
    TRY(decoder_status(d, "model"));
    EACH(Step, step, exe->parts->steps, exe->parts->preparation_count) step->runs_once = 1;
    EACH(WireProgram, program, d->programs, d->program_count) program->is_listed = 1;
    TRY(build_listed(d));
    if (use_only_part(exe)) {
        snprintf(cause, sizeof cause, "%.4000s", exe->runtime->error);
        return fail(exe->runtime, CLTUNE_ERROR_BUILD, "the model was made for %.200s, and does not build here: %s",
                    model->shown.device, cause);
    }
    model->variant = &only;
    model->is_applied = 1;
    TRY(load_weights(exe, file, weights, count));
    return make_all_ready(exe);
}
