/* Finding the step at which a model's run left the range of float16, by running its steps one at a time. */
#include "model/model.h"

#define FLOAT16_ADVICE \
    "Export the model with --sample and such inputs, which measures ranges and keeps such tensors in float32, or " \
    "with --dtype float32"

/* As TraceFlag of tuner/export/bundle_format.py. */
enum {
    TRACE_HIDDEN = 1, TRACE_MAKES_INFINITY = 2, TRACE_MAKES_NAN = 4, TRACE_READS_NON_FINITE = 8, TRACE_TWIN_IS_HALF = 16
};

typedef struct {
    size_t infinities, nans;
} NonFinite;

/* An input or a layer, with where its result lies at the present sizes. */
typedef struct Trace {
    const char *name;
    unsigned buffer, rank, flags;
    cltune_dtype dtype;
    size_t offset, bytes, elements; /* `bytes` reach from its first element to its last */
    size_t axes[2 * MAX_RANK];      /* a size and a stride for each */
    Reader sources;                 /* the earlier traces that it is computed from */
    StoredPlan *twin;               /* NULL, or the same without rounding to float16 */
    NonFinite found;
    const struct Trace *culprit; /* the step whose overflow has reached this one, or NULL */
} Trace;

typedef struct {
    Trace *items;
    unsigned count;
} Traces;

static void decode_view(Decoder *d, Trace *trace) {
    const char *outside = "a step's result lies outside its buffer";
    const int found = !find_buffer(d->exe, decode_string(d), &trace->buffer);
    const size_t whole = found ? (size_t)d->exe->memory[trace->buffer].bytes : 0;
    trace->dtype = decode_dtype(d);
    trace->offset = decode_present_size(d);
    const size_t room = trace->offset < whole ? whole - trace->offset : 0;
    trace->rank = (unsigned)read_below(&d->in, MAX_RANK + 1);
    trace->bytes = DTYPES[trace->dtype].size;
    trace->elements = 1;
    for (unsigned i = 0; i < 2 * trace->rank; i++) {
        if (!(trace->axes[i] = decode_present_size(d)) && i % 2 == 0) trace->elements = 0;
    }
    for (size_t *axis = trace->axes; trace->elements && axis < trace->axes + 2 * trace->rank; axis += 2) {
        if (!require(&d->in, axis[0] <= room / trace->elements && axis[1] <= SIZE_MAX / 2 / axis[0], outside)) break;
        trace->elements *= axis[0];
        trace->bytes += (axis[0] - 1) * axis[1];
        require(&d->in, trace->bytes <= room, outside);
    }
    require(&d->in, !trace->elements || trace->bytes <= room, outside);
}

static cltune_status decode_traces(Model *model, Traces *traces) {
    Decoder *d = &model->d;
    d->in = model->ran->traces;
    traces->count = read_count(&d->in, 64);
    require(&d->in, traces->count >= model->ran->layer_count, "its traces are not its steps'");
    if (!(traces->items = calloc(traces->count + 1, sizeof *traces->items))) return no_memory(d->exe->runtime);
    for (unsigned number = 0; number < traces->count && !d->in.fault; number++) {
        Trace *trace = &traces->items[number];
        trace->name = decode_string(d);
        decode_view(d, trace);
        trace->sources = d->in;
        for (unsigned count = read_count(&d->in, 8); count--;) read_below(&d->in, number);
        trace->flags = (unsigned)read_below(&d->in, 2 * TRACE_TWIN_IS_HALF);
        for (unsigned count = read_count(&d->in, 16); count--;) {
            const int holds = decode_holds(d);
            StoredPlan *twin = &model->plans[read_below(&d->in, model->plan_count)];
            if (holds && require(&d->in, !twin->layer, "a layer's plan is a twin")) trace->twin = twin;
        }
    }
    return decoder_status(d, "model");
}

/* Adds those of a row to `found`. */
static void count_in_row(const unsigned char *row, size_t count, size_t stride, cltune_dtype dtype, NonFinite *found) {
    const uint32_t infinity = dtype == CLTUNE_FLOAT32 ? 0x7F800000 : dtype == CLTUNE_FLOAT16 ? 0x7C00 : 0x7F80;
    uint32_t infinities = 0, nans = 0;
#define COUNT_AS(type) \
    for (size_t i = 0; i < count; i++) { \
        type bits; \
        memcpy(&bits, row + i * stride, sizeof bits); \
        bits &= (type)-1 >> 1; \
        infinities += bits == infinity; \
        nans += bits > infinity; \
    }
    if (dtype == CLTUNE_FLOAT32) {
        COUNT_AS(uint32_t)
    } else if (dtype == CLTUNE_FLOAT16 || dtype == CLTUNE_BFLOAT16) {
        COUNT_AS(uint16_t)
    }
    found->infinities += infinities;
    found->nans += nans;
}

/* Of dense elements. Every output passes through here, so it takes 8 bytes at a time: adding 1 to an exponent that
 * has all its bits set carries into the sign. */
INTERNAL int all_finite(const unsigned char *data, size_t size, cltune_dtype dtype) {
    const uint64_t lanes = dtype == CLTUNE_FLOAT32 ? UINT64_C(0x0001000000010000) : UINT64_C(0x0001000100010001);
    const uint64_t exponents = lanes * (dtype == CLTUNE_FLOAT16 ? 0x7C00 : 0x7F80);
    const uint64_t ones = exponents & ~(exponents << 1);
    uint64_t carries[4] = {0}, words[4];
    NonFinite rest = {0, 0};
    if (dtype != CLTUNE_FLOAT32 && dtype != CLTUNE_FLOAT16 && dtype != CLTUNE_BFLOAT16) return 1;
    for (; size >= sizeof words; data += sizeof words, size -= sizeof words) {
        memcpy(words, data, sizeof words);
        for (int i = 0; i < 4; i++) carries[i] |= (words[i] & exponents) + ones;
    }
    count_in_row(data, size / DTYPES[dtype].size, DTYPES[dtype].size, dtype, &rest);
    return !((carries[0] | carries[1] | carries[2] | carries[3]) & lanes << 15) && !rest.infinities && !rest.nans;
}

static void count_in_view(const unsigned char *data, const size_t *axes, unsigned rank, cltune_dtype dtype,
                          NonFinite *found) {
    if (rank <= 1) count_in_row(data, rank ? axes[0] : 1, rank ? axes[1] : 0, dtype, found);
    else for (size_t i = 0; i < axes[0]; i++) count_in_view(data + i * axes[1], axes + 2, rank - 1, dtype, found);
}

/* Reads the trace's result, and sets its `found`. */
static cltune_status inspect(cltune_executable *exe, Trace *trace) {
    unsigned char *data;
    cltune_status status;
    memset(&trace->found, 0, sizeof trace->found);
    if (!trace->elements || !exe->handles[trace->buffer]) return CLTUNE_OK;
    if (!(data = malloc(trace->bytes))) return no_memory(exe->runtime);
    status = read_at(exe, trace->buffer, 1, trace->offset, data, trace->bytes);
    if (!status && !all_finite(data, trace->bytes, trace->dtype)) {
        count_in_view(data, trace->axes, trace->rank, trace->dtype, &trace->found);
    }
    free(data);
    return status;
}

/* The twin's memory has names of its own, and its first is what it writes. */
static cltune_status run_twin(Model *model, const Trace *trace, NonFinite *found) {
    cltune_executable *exe = model->d.exe;
    Part *part = trace->twin->part;
    Trace wide = {0};
    TRY(create_kernels(exe, part));
    TRY(apply_patches(model, part));
    if (!part->declaration_count) return damaged_model(exe->runtime, "a twin writes nothing");
    EACH(Step, step, part->steps, part->step_count) step->arguments_set = 0;
    TRY(enqueue_part(exe, part));
    wide.buffer = part->declarations->memory;
    wide.dtype = trace->flags & TRACE_TWIN_IS_HALF ? trace->dtype : CLTUNE_FLOAT32;
    wide.elements = wide.axes[0] = trace->elements;
    wide.axes[1] = DTYPES[wide.dtype].size;
    wide.rank = 1;
    if (wide.elements > exe->memory[wide.buffer].bytes / wide.axes[1]) {
        return damaged_model(exe->runtime, "a twin writes too little");
    }
    wide.bytes = wide.elements * wide.axes[1];
    TRY(inspect(exe, &wide));
    *found = wide.found;
    return CLTUNE_OK;
}

/* Sets the `culprit` of a step that has just run and whose result is not finite. */
static cltune_status find_culprit(Model *model, const Traces *traces, Trace *trace) {
    NonFinite given = {(trace->flags & TRACE_READS_NON_FINITE) != 0, 0};
    for (unsigned count = read_count(&trace->sources, 8); count--;) {
        const Trace *source = &traces->items[read_number(&trace->sources)];
        given.infinities += source->found.infinities;
        given.nans += source->found.nans;
        /* The latest, since a mask's harmless infinities arise early. */
        if (source->culprit && (!trace->culprit || source->culprit > trace->culprit)) trace->culprit = source->culprit;
    }
    if (trace->culprit) return CLTUNE_OK;
    if (trace->twin) {
        TRY(require_part(model, trace->twin));
        const Part *part = trace->twin->part;
        const cltune_status status = run_twin(model, trace, &given);
        EACH(Declaration, own, part->declarations, part->declaration_count) {
            replace_handle(model->d.exe, own->memory, NULL);
        }
        if (trace->found.infinities + trace->found.nans > given.infinities + given.nans) trace->culprit = trace;
        return status;
    }
    if (given.infinities) return CLTUNE_OK;
    if (trace->flags & TRACE_MAKES_INFINITY && trace->found.infinities) trace->culprit = trace;
    if (trace->flags & TRACE_MAKES_NAN && !given.nans) trace->culprit = trace;
    return CLTUNE_OK;
}

/* The traces of the inputs come before those of the layers. */
static cltune_status replay_steps(Model *model, const Traces *traces) {
    const unsigned inputs = traces->count - model->ran->layer_count;
    for (unsigned number = 0; number < traces->count; number++) {
        const Part *part = number < inputs ? NULL : model->ran->layers[number - inputs].present;
        Trace *trace = &traces->items[number];
        for (unsigned i = part ? part->preparation_count : 0; part && i < part->step_count; i++) {
            TRY(enqueue(model->d.exe, &part->steps[i], NULL, NULL));
        }
        TRY(inspect(model->d.exe, trace));
        if (trace->found.infinities || trace->found.nans) TRY(find_culprit(model, traces, trace));
    }
    return CLTUNE_OK;
}

static cltune_status overflowed(cltune_runtime *rt, const Trace *step) {
    return fail(rt, CLTUNE_ERROR_INPUT, "the step %s leaves the range of float16. " FLOAT16_ADVICE, step->name);
}

static cltune_status inputs_changed(cltune_runtime *rt) {
    return fail(rt, CLTUNE_ERROR_INPUT, "the run gave values that are not finite in float16, and its inputs have "
                "changed since, so the step is unknown. " FLOAT16_ADVICE);
}

/* The outputs get other buffers meanwhile, as the inputs may have changed. The caller frees the traces. */
static cltune_status replay(Model *model, Traces *traces) {
    cltune_executable *exe = model->d.exe;
    cltune_status status;
    if (!model->is_applied || model->ran->changes_state) return inputs_changed(exe->runtime);
    TRY(decode_traces(model, traces));
    EACH(Port, output, model->outputs, model->shown.output_count) {
        output->held = exe->handles[output->buffer];
        exe->handles[output->buffer] = NULL;
        replace_handle(exe, output->buffer, NULL);
    }
    status = replay_steps(model, traces);
    EACH(Port, output, model->outputs, model->shown.output_count) replace_handle(exe, output->buffer, output->held);
    return status;
}

/* Unless the inputs have changed, a replay sets the word again. */
INTERNAL cltune_status judge_overflow(Model *model) {
    cltune_executable *exe = model->d.exe;
    Traces traces = {NULL, 0};
    uint32_t word = 0;
    cltune_status status;
    TRY(cltune_set_value(exe, "run", &word, sizeof word));
    status = replay(model, &traces);
    EACH(Trace, trace, traces.items, status ? 0 : traces.count) {
        if (trace->flags & TRACE_HIDDEN && trace->culprit) status = overflowed(exe->runtime, trace->culprit);
    }
    free(traces.items);
    TRY(status);
    TRY(read_at(exe, model->status_buffer, 1, 4 * (size_t)model->ran->complaint_count, &word, sizeof word));
    return word ? inputs_changed(exe->runtime) : CLTUNE_OK;
}

INTERNAL cltune_status judge_output(Model *model, unsigned index) {
    cltune_runtime *rt = model->d.exe->runtime;
    Traces traces = {NULL, 0};
    cltune_status status = replay(model, &traces);
    int recurs = 0;
    EACH(Trace, trace, traces.items, status ? 0 : traces.count) {
        if (trace->buffer != index) continue;
        if (trace->culprit) status = overflowed(rt, trace->culprit);
        recurs |= trace->found.infinities || trace->found.nans;
    }
    free(traces.items);
    return status || recurs ? status : inputs_changed(rt);
}
