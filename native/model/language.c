/* A language model's sequence of tokens, as in tuner/runtime/models/token_sequence.py. */
#include "model/model.h"

enum { LOGITS, TOKEN }; /* its outputs. Its first input has the ids, and the others are the cache */

/* What a step gives, on its way from the device. */
typedef struct {
    cl_event read;
    unsigned char *answer; /* the token, and then the status buffer */
    int32_t token;
    uint32_t run;
    unsigned complaint_count;
} Choosing;

struct Language {
    cltune_language shown;
    int32_t *tokens;
    size_t cached; /* so many of them have their keys and values in the cache */
    size_t chunk;  /* the most in a step */
    Choosing steps[2];
    int is_float16, is_busy, is_stepping;
};

static size_t greatest_size(const Model *model, const char *name) {
    EACH(const cltune_dim, dim, model->shown.dims, model->shown.dim_count) {
        if (strcmp(dim->name, name) == 0) return dim->high;
    }
    return 0;
}

INTERNAL void decode_language(Model *model) {
    Decoder *d = &model->d;
    const cltune_model *shown = &model->shown;
    Language *language;
    int32_t *ends;
    if (!read_below(&d->in, 2) || !(language = model->language = decoder_keep(d, 1, sizeof *language))) return;
    language->is_float16 = (int)read_below(&d->in, 2);
    ends = decoder_keep(d, language->shown.end_count = read_count(&d->in, 8), sizeof *ends);
    for (size_t i = 0; i < language->shown.end_count && !d->in.fault; i++) {
        ends[i] = (int32_t)read_below(&d->in, INT32_MAX);
    }
    language->shown.end_tokens = ends;
    language->shown.context = greatest_size(model, "sequence");
    language->chunk = greatest_size(model, "tokens");
    if (!require(&d->in, shown->input_count > 1 && shown->output_count == 2, "it is no language model")) return;
    language->shown.vocabulary = shown->outputs[LOGITS].capacity / sizeof(float);
    require(&d->in,
            language->chunk && language->chunk <= shown->inputs->capacity / sizeof(int32_t) &&
                language->shown.context <= shown->inputs[1].capacity &&
                shown->outputs[TOKEN].capacity <= shown->inputs->capacity,
            "a tensor does not fit its buffer");
}

INTERNAL cltune_status require_room(Model *model, const Weights *weights, unsigned count) {
    cltune_runtime *rt = model->d.exe->runtime;
    const uint64_t room = device_number(rt, CL_DEVICE_GLOBAL_MEM_SIZE);
    double stored = 0, cache = 0;
    EACH(const Weights, own, weights, count) stored += (double)own->bytes;
    for (unsigned i = 1; i < model->shown.input_count; i++) cache += (double)model->shown.inputs[i].capacity;
    if (!room || stored + cache <= (double)room) return CLTUNE_OK;
    return fail(rt, CLTUNE_ERROR_DRIVER,
                "the model is too large for this device, which has %llu bytes: "
                "its weights take %.0f, and a context of %llu tokens %.0f",
                (unsigned long long)room, stored, (unsigned long long)model->language->shown.context, cache);
}

/* NVIDIA's driver holds up the next launch for a read into any other memory of the host's. */
static unsigned char *pinned(cltune_executable *exe, size_t bytes) {
    cltune_runtime *rt = exe->runtime;
    MapBuffer map;
    cl_int code;
    if (!find_function(rt, &map, "clEnqueueMapBuffer") || !find_function(rt, &exe->unmap, "clEnqueueUnmapMemObject")) {
        return keep(exe, bytes, 1);
    }
    exe->pinned = rt->cl.CreateBuffer(rt->context, CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
    return exe->mapped = code ? NULL : map(rt->queue, exe->pinned, 1, CL_MAP_READ_WRITE, 0, bytes, 0, NULL, NULL, &code);
}

/* A step writes the token that it chooses into the ids, where the next one finds it. */
INTERNAL cltune_status start_language(Model *model) {
    cltune_executable *exe = model->d.exe;
    Language *language = model->language;
    const size_t answer_bytes = sizeof(int32_t) + model->status_bytes;
    language->shown.tokens = language->tokens = keep(exe, language->shown.context, sizeof(int32_t));
    if (!language->tokens || !(language->steps->answer = pinned(exe, 2 * answer_bytes))) return no_memory(exe->runtime);
    memset(language->steps->answer, 0, 2 * answer_bytes);
    language->steps[1].answer = language->steps->answer + answer_bytes;
    EACH(Port, input, model->inputs, model->shown.input_count) TRY(fill_with_zeros(exe, input->buffer));
    TRY(cltune_set_buffer(exe, model->shown.outputs[TOKEN].buffer, exe->handles[model->inputs->buffer]));
    model->shown.language = &language->shown;
    return CALL(exe->runtime, Finish, exe->runtime->queue); /* a driver may find only now that it has no room */
}

INTERNAL cltune_status require_own_run(const Model *model) {
    if (!model->language || model->language->is_stepping) return CLTUNE_OK;
    return fail(model->d.exe->runtime, CLTUNE_ERROR_USAGE,
                "a language model runs by cltune_logits and cltune_generate");
}

static cltune_status require_idle(const Model *model) {
    cltune_runtime *rt = model->d.exe->runtime;
    if (!model->language) return fail(rt, CLTUNE_ERROR_USAGE, "this is not a language model");
    return model->language->is_busy ? fail(rt, CLTUNE_ERROR_USAGE, "the model is still generating") : CLTUNE_OK;
}

static cltune_status require_known(const Model *model, const int32_t *tokens, size_t count) {
    const size_t vocabulary = model->language->shown.vocabulary;
    EACH(const int32_t, token, tokens, count) {
        if (*token >= 0 && (size_t)*token < vocabulary) continue;
        return fail(model->d.exe->runtime, CLTUNE_ERROR_INPUT,
                    "the token %ld is outside the vocabulary, which has 0 to %llu", (long)*token,
                    (unsigned long long)vocabulary - 1);
    }
    return CLTUNE_OK;
}

/* Puts them after the sequence, which they do not join yet. With `room`, one more must fit after them. */
static cltune_status place_tokens(const Model *model, const int32_t *tokens, size_t count, int room) {
    cltune_runtime *rt = model->d.exe->runtime;
    Language *language = model->language;
    const size_t held = language->shown.length, context = language->shown.context;
    TRY(require_known(model, tokens, count));
    if (!held && !count) return fail(rt, CLTUNE_ERROR_INPUT, "the sequence is empty: give at least one token");
    if (count > context - held || (room && count == context - held)) {
        return fail(rt, CLTUNE_ERROR_INPUT,
                    "the context is full: it holds %llu of %llu tokens, and has no room for %llu more",
                    (unsigned long long)held, (unsigned long long)context, (unsigned long long)count + !!room);
    }
    if (count) memmove(language->tokens + held, tokens, count * sizeof *tokens);
    return CLTUNE_OK;
}

static void forget_step(cltune_runtime *rt, Choosing *step) {
    if (step->read) rt->cl.ReleaseEvent(step->read);
    step->read = NULL;
}

/* Enqueues the step of the last `count` tokens of a sequence. With `ids` NULL it takes the token of the step before. */
static cltune_status start_step(Model *model, const int32_t *ids, size_t count, size_t sequence, Choosing *step) {
    cltune_executable *exe = model->d.exe;
    cltune_runtime *rt = exe->runtime;
    const cl_mem token = exe->handles[model->outputs[TOKEN].buffer];
    cltune_status status;
    TRY(cltune_set_dim(exe, "tokens", count));
    TRY(cltune_set_dim(exe, "sequence", sequence));
    TRY(keep_order(rt));
    if (ids) TRY(CALL(rt, EnqueueWriteBuffer, rt->queue, token, 1, 0, count * sizeof *ids, ids, 0, NULL, NULL));
    model->language->is_stepping = 1;
    status = cltune_run(exe);
    model->language->is_stepping = 0;
    model->status_fetched = model->status_passed = model->reported = 1; /* it is judged here */
    TRY(status);
    step->run = model->run;
    step->complaint_count = model->ran->complaint_count;
    if (model->language->is_float16) {
        TRY(read_at(exe, model->status_buffer, 0, 0, step->answer + sizeof step->token, model->status_bytes));
    }
    TRY(keep_order(rt));
    TRY(CALL(rt, EnqueueReadBuffer, rt->queue, token, 0, 0, sizeof step->token, step->answer, 0, NULL, &step->read));
    return CALL(rt, Flush, rt->queue);
}

static cltune_status await_step(Model *model, Choosing *step) {
    cltune_runtime *rt = model->d.exe->runtime;
    const cltune_status status = CALL(rt, WaitForEvents, 1, &step->read);
    int is_finite;
    forget_step(rt, step);
    TRY(status);
    memcpy(&step->token, step->answer, sizeof step->token);
    is_finite = step->token >= 0 && (size_t)step->token < model->language->shown.vocabulary;
    for (size_t word = step->complaint_count; word < model->status_bytes / 4; word++) {
        is_finite &= memcmp(step->answer + sizeof step->token + 4 * word, &step->run, 4) != 0;
    }
    if (is_finite) return CLTUNE_OK;
    return fail(rt, CLTUNE_ERROR_INPUT, "the model's logits are not finite: %s",
                model->language->is_float16 ? "a value overflows float16, so export it with --dtype float32"
                                            : "its weights may be damaged");
}

/* Runs what the cache lacks of the first `length` tokens, or else the last again. The last step is left under way. */
static cltune_status start_steps(Model *model, size_t length, Choosing *step) {
    Language *language = model->language;
    size_t done = language->cached = language->cached < length ? language->cached : length - 1;
    for (; length - done > language->chunk; done += language->chunk) {
        TRY(start_step(model, language->tokens + done, language->chunk, done + language->chunk, step));
        TRY(await_step(model, step));
    }
    return start_step(model, language->tokens + done, length - done, length, step);
}

cltune_status cltune_logits(const cltune_model *shown, const int32_t *tokens, size_t count, float *logits) {
    Model *model = shown->executable->model;
    Language *language = model->language;
    TRY(require_idle(model));
    TRY(place_tokens(model, tokens, count, 0));
    TRY(start_steps(model, language->shown.length + count, language->steps));
    TRY(await_step(model, language->steps));
    if (logits) {
        const size_t size = language->shown.vocabulary * sizeof *logits;
        TRY(read_at(shown->executable, model->outputs[LOGITS].buffer, 1, 0, logits, size));
    }
    language->cached = language->shown.length += count;
    return CLTUNE_OK;
}

static int is_among(int32_t token, const int32_t *tokens, size_t count) {
    EACH(const int32_t, other, tokens, count) {
        if (*other == token) return 1;
    }
    return 0;
}

/* The next step is enqueued before its token is read, so the device never waits for the host. One that turns out not
 * to be wanted writes only past the sequence. */
static cltune_status generate_tokens(Model *model, const cltune_generation *how) {
    Language *language = model->language;
    cltune_language *shown = &language->shown;
    const int32_t *stop = how->stop ? how->stop : shown->end_tokens;
    TRY(start_steps(model, shown->length, language->steps));
    for (size_t made = 0;; made++) {
        Choosing *step = &language->steps[made % 2], *following = &language->steps[(made + 1) % 2];
        const int is_last = made + 1 == how->max_tokens;
        const size_t longer = shown->length + 1;
        if (!is_last && longer < shown->context) TRY(start_step(model, NULL, 1, longer, following));
        TRY(await_step(model, step));
        language->cached = shown->length;
        if (is_among(step->token, stop, how->stop ? how->stop_count : shown->end_count)) return CLTUNE_OK;
        language->tokens[shown->length++] = step->token;
        if ((how->take && how->take(how->user, step->token)) || is_last) return CLTUNE_OK;
        TRY(place_tokens(model, NULL, 0, 1));
    }
}

cltune_status cltune_generate(const cltune_model *shown, const int32_t *tokens, size_t count,
                              const cltune_generation *how) {
    Model *model = shown->executable->model;
    Language *language = model->language;
    cltune_status status;
    TRY(require_idle(model));
    TRY(require_known(model, how->stop, how->stop_count));
    TRY(place_tokens(model, tokens, count, how->max_tokens != 0));
    language->shown.length += count;
    if (!how->max_tokens) return CLTUNE_OK;
    language->is_busy = 1;
    status = generate_tokens(model, how);
    language->is_busy = 0;
    EACH(Choosing, step, language->steps, 2) forget_step(shown->executable->runtime, step);
    return status;
}

cltune_status cltune_rewind(const cltune_model *shown, size_t kept) {
    Model *model = shown->executable->model;
    Language *language = model->language;
    TRY(require_idle(model));
    if (kept > language->shown.length) {
        return fail(shown->executable->runtime, CLTUNE_ERROR_USAGE, "%llu tokens cannot be kept of a sequence of %llu",
                    (unsigned long long)kept, (unsigned long long)language->shown.length);
    }
    language->shown.length = kept;
    if (language->cached > kept) language->cached = kept;
    return CLTUNE_OK;
}
