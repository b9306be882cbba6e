/* Choosing among the devices that a bundle was made for, and reading that one's plans. */
#include "model/model.h"

typedef struct {
    const char *name, *vendor;
    const char *mark; /* a part of the device's version that tells models of one name apart */
    int is_gpu;
    Reader identity, binaries, variants;
} Target;

/* How the device fits the target that is taken. */
typedef struct {
    char *meets; /* for each need */
    unsigned need_count;
    int is_kin;
} Fit;

/* Whether the device meets the next need: it lists an extension, or answers a query with enough. */
static int decode_need(Decoder *d) {
    const cltune_runtime *rt = d->exe->runtime;
    const char *capability = decode_string(d), *extension = decode_string(d);
    const cl_uint query = (cl_uint)read_below(&d->in, UINT32_MAX);
    const uint64_t bound = read_number(&d->in), answer = query ? device_number(rt, query) : 0;
    if (is_hidden(capability)) return 0;
    if (lists(rt->extensions.data, extension)) return 1;
    return answer && (query == CL_DEVICE_IMAGE_PITCH_ALIGNMENT ? bound % answer == 0 : answer >= bound);
}

static int is_very_driver(const cltune_runtime *rt, const Target *target) {
    const size_t size = (size_t)(target->identity.end - target->identity.next);
    return size == rt->identity.size && memcmp(target->identity.next, rt->identity.data, size) == 0;
}

enum { KIN = 1, SAME_NAME = 1 << 16, SAME_MARK = 1 << 17, SAME_DRIVER = 1 << 18 };

/* 0 for a device whose configs say nothing about this one, and may even crash its compiler. Among kin, names that
 * start alike count. A table that was written by hand names no vendor, and serves any. */
static unsigned likeness(const cltune_runtime *rt, const Target *target) {
    const char *vendor = rt->identity.data, *name = strchr(vendor, 0) + 1, *version = strchr(name, 0) + 1;
    const int same_vendor = starts_with(vendor, target->vendor);
    unsigned shared = 0;
    if (*target->vendor && (target->is_gpu != rt->is_gpu || (rt->is_gpu && !same_vendor))) return 0;
    while (shared < 1000 && name[shared] && name[shared] == target->name[shared]) shared++;
    return KIN + shared + (name[shared] || target->name[shared] ? 0 : SAME_NAME) +
           (*target->mark && strstr(version, target->mark) ? SAME_MARK : 0) +
           (is_very_driver(rt, target) ? SAME_DRIVER : 0);
}

static Reader decode_conditions(Decoder *d) {
    const Reader start = d->in;
    decode_holds(d);
    return start;
}

static void decode_cases(Model *model, Choice *choice, unsigned layer) {
    Decoder *d = &model->d;
    choice->cases = decoder_keep(d, choice->case_count = read_count(&d->in, 16), sizeof *choice->cases);
    for (Case *next = choice->cases; !d->in.fault && next < choice->cases + choice->case_count; next++) {
        next->conditions = decode_conditions(d);
        next->example = decoder_keep(d, model->dim_count, sizeof *next->example);
        for (unsigned i = 0; i < model->dim_count && !d->in.fault; i++) {
            next->example[i] = read_below(&d->in, (uint64_t)model->shown.dims[i].high + 1);
        }
        next->plan = &model->plans[read_below(&d->in, model->plan_count)];
        require(&d->in, !next->plan->layer || next->plan->layer == layer, "two layers have one plan");
        next->plan->layer = layer;
    }
}

static void decode_layer(Model *model, Layer *layer, unsigned number, const Fit *fit) {
    Decoder *d = &model->d;
    layer->name = decode_string(d);
    layer->end = layer->choice_count = read_count(&d->in, 32);
    layer->choices = decoder_keep(d, layer->choice_count, sizeof *layer->choices);
    for (Choice *choice = layer->choices; !d->in.fault && choice < layer->choices + layer->choice_count; choice++) {
        choice->is_possible = read_below(&d->in, 2) /* it is portable */ || fit->is_kin;
        choice->rivals = (unsigned)read_below(&d->in, layer->choice_count - (unsigned)(choice - layer->choices));
        for (unsigned count = read_count(&d->in, 8); count--;) {
            choice->is_possible &= fit->meets[read_below(&d->in, fit->need_count)];
        }
        decode_cases(model, choice, number);
    }
}

static void decode_runs(Decoder *d, Variant *variant) {
    unsigned end = 0;
    variant->run_count = (unsigned)read_below(&d->in, variant->layer_count + 1);
    variant->layer_count -= variant->run_count;
    EACH(Layer, run, variant->layers + variant->layer_count, variant->run_count) {
        run->first = (unsigned)read_below(&d->in, variant->layer_count);
        run->length = (unsigned)read_below(&d->in, variant->layer_count - run->first + 1);
        require(&d->in, run->length && run->first >= end, "its runs overlap");
        end = run->first + run->length;
    }
}

static void decode_variants(Model *model, const Fit *fit) {
    Decoder *d = &model->d;
    model->variants = decoder_keep(d, model->variant_count = read_count(&d->in, 40), sizeof *model->variants);
    for (Variant *next = model->variants; !d->in.fault && next < model->variants + model->variant_count; next++) {
        next->stage = (unsigned)read_below(&d->in, model->variant_count);
        if (next->stage > model->last_stage) model->last_stage = next->stage;
        next->ending = read_section(&d->in);
        next->conditions = decode_conditions(d);
        next->output_shapes = read_section(&d->in);
        next->traces = read_section(&d->in);
        next->changes_state = (int)read_below(&d->in, 2);
        next->complaint_count = read_count(&d->in, 8);
        require(&d->in, next->complaint_count <= model->status_bytes / 4, "its status buffer is too small");
        next->complaints = decoder_keep(d, next->complaint_count, sizeof *next->complaints);
        for (unsigned i = 0; i < next->complaint_count && !d->in.fault; i++) next->complaints[i] = decode_string(d);
        next->layers = decoder_keep(d, next->layer_count = read_count(&d->in, 16), sizeof *next->layers);
        for (unsigned i = 0; i < next->layer_count && !d->in.fault; i++) {
            decode_layer(model, &next->layers[i], i + 1, fit);
        }
        if (!d->in.fault) decode_runs(d, next);
    }
    require(&d->in, d->in.next == d->in.end, "bytes follow its end");
}

static cltune_status read_binaries(Decoder *d, ModelFile *file, int are_wanted) {
    while (d->in.next < d->in.end) {
        WireProgram *program = &d->programs[read_below(&d->in, d->program_count)];
        const uint64_t size = read_number(&d->in), crc = read_number(&d->in);
        require(&d->in, !are_wanted || !program->binary.size, "a program has two binaries");
        TRY(decoder_status(d, "model"));
        TRY(read_checked(d->exe->runtime, file, size, crc, are_wanted ? &program->binary : NULL,
                         "the checksum of a binary is wrong"));
    }
    return CLTUNE_OK;
}

INTERNAL cltune_status read_targets(Model *model, ModelFile *file) {
    Decoder *d = &model->d;
    const cltune_runtime *rt = d->exe->runtime;
    Target *targets, *best;
    unsigned count;
    Fit fit;
    fit.meets = decoder_keep(d, fit.need_count = read_count(&d->in, 32), 1);
    for (unsigned i = 0; i < fit.need_count && !d->in.fault; i++) fit.meets[i] = (char)decode_need(d);
    best = targets = decoder_keep(d, count = read_count(&d->in, 56), sizeof *targets);
    for (Target *target = targets; !d->in.fault && target < targets + count; target++) {
        target->name = decode_string(d);
        target->vendor = decode_string(d);
        target->mark = decode_string(d);
        target->is_gpu = (int)read_below(&d->in, 2);
        target->identity = read_section(&d->in);
        target->binaries = read_section(&d->in);
        target->variants = read_section(&d->in);
        if (likeness(rt, target) > likeness(rt, best)) best = target;
    }
    require(&d->in, count && d->in.next == d->in.end, "it does not end with its devices");
    TRY(decoder_status(d, "model"));
    model->shown.device = best->name;
    model->is_own_device = likeness(rt, best) >= SAME_NAME;
    model->has_binaries = is_very_driver(rt, best);
    EACH(Target, target, targets, count) {
        d->in = target->binaries;
        TRY(read_binaries(d, file, target == best && model->has_binaries));
    }
    d->in = best->variants;
    fit.is_kin = likeness(rt, best) >= KIN;
    decode_variants(model, &fit);
    return decoder_status(d, "model");
}
