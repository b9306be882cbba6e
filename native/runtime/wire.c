/* Decoding a plan. */
#include "runtime/wire.h"

INTERNAL void *decoder_keep(Decoder *d, size_t count, size_t size) {
    void *kept = keep(d->exe, count + 1, size);
    d->out_of_memory |= !kept;
    require(&d->in, kept != NULL, "out of memory");
    return kept;
}

static const char **decode_string_slot(Decoder *d) { return &d->strings[read_below(&d->in, d->string_count)]; }

INTERNAL const char *decode_string(Decoder *d) { return *decode_string_slot(d); }

INTERNAL cltune_dtype decode_dtype(Decoder *d) { return dtype_called(&d->in, decode_string(d)); }

/* The index of the memory of the next name. A name that nothing has declared is a tensor's. */
static unsigned decode_name(Decoder *d) {
    const size_t name = read_below(&d->in, d->string_count);
    if (!d->memory_of[name]) {
        d->exe->memory[d->exe->memory_count].name = d->strings[name];
        d->memory_of[name] = ++d->exe->memory_count;
    }
    return d->memory_of[name] - 1;
}

static unsigned decode_memory(Decoder *d) {
    const unsigned index = decode_name(d);
    require(&d->in, !d->in.is_compact || d->exe->memory[index].kind != CLTUNE_TENSOR, "it names undeclared memory");
    return index;
}

INTERNAL unsigned decode_declaration(Decoder *d, cltune_memory_kind kind) {
    const unsigned known = d->exe->memory_count, index = decode_name(d);
    const int fits = index == known || (d->in.is_compact && d->exe->memory[index].kind == kind);
    if (require(&d->in, fits, "two pieces of memory have one name")) d->exe->memory[index].kind = kind;
    return index;
}

/* In a bundle it may depend on the dimensions. Then it is 1 until the patch is applied. */
static void decode_size(Decoder *d, size_t *size, Patch patch) {
    const Reader before = d->in;
    if (!d->in.is_compact) {
        *size = read_size(&d->in);
    } else if (d->expressions.instructions[patch.instruction = decode_instruction(d)].operation != OP_CONSTANT) {
        *(patch.size = size) = 1;
        append(&d->patches, &patch, sizeof patch);
    } else if (!d->in.fault) {
        d->in = before;
        *size = decode_present_size(d);
    }
}

static void decode_program(Decoder *d, cltune_program *program) {
    Bytes options = {0};
    const char *target;
    char *joined;
    program->pieces = decode_string_slot(d);
    program->piece_count = 1;
    for (unsigned count = read_count(&d->in, 8); count-- && options.size < 1 << 20;) {
        append_text(&options, " ");
        append_text(&options, decode_string(d));
    }
    require(&d->in, options.size < 1 << 20, "a program's options are too long");
    target = read_below(&d->in, 2) ? decode_string(d) : "";
    require(&d->in, strlen(target) < 64, "a target is too long");
    d->out_of_memory |= options.failed;
    if ((joined = decoder_keep(d, sizeof PTX_OPTION + strlen(target) + options.size, 1))) {
        sprintf(joined, "%s%s%s", *target ? PTX_OPTION : "", target, options.data ? options.data : "");
    }
    program->options = joined;
    clear(&options);
}

static void decode_packing(Decoder *d, Packing *packing) {
    size_t *offsets;
    packing->kernel = decode_string(d);
    packing->count = read_count(&d->in, 8);
    packing->offsets = offsets = decoder_keep(d, packing->count, sizeof *offsets);
    for (unsigned i = 0; i < packing->count && !d->in.fault; i++) {
        offsets[i] = read_below(&d->in, 2) ? read_below(&d->in, MAX_STRUCT) : NOT_PACKED;
    }
    packing->bytes = read_below(&d->in, MAX_STRUCT);
}

/* Whether the launch's numbers, and only they, lie as in a C struct. Of what is read, they are the scalars and the
 * values that have no default. */
static int fits_its_struct(const Step *step, const Packing *packing) {
    size_t end = 0;
    if (strcmp(step->plan.kernel, packing->kernel) != 0 || step->plan.arg_count != packing->count) return 0;
    for (unsigned i = 0; i < step->plan.arg_count; i++) {
        const cltune_arg *arg = &step->args[i];
        const int is_number = arg->kind == CLTUNE_ARG_SCALAR || arg->kind == ARG_MISSING_VALUE;
        if (is_number) end += (0 - end) % arg->size;
        if (packing->offsets[i] != (is_number ? end : NOT_PACKED)) return 0;
        if (is_number) end += arg->size;
    }
    return packing->bytes == end + (0 - end) % 8;
}

/* The fields that follow the name of the image of this index. */
static void decode_image(Decoder *d, cltune_memory *image, unsigned index) {
    Patch patch = {0};
    unsigned buffer;
    patch.image = index;
    buffer = decode_memory(d);
    if (!require(&d->in, d->exe->memory[buffer].kind != CLTUNE_IMAGE, "an image's buffer is an image")) return;
    image->buffer = buffer;
    image->dtype = decode_dtype(d);
    decode_size(d, &image->width, patch);
    decode_size(d, &image->height, patch);
    decode_size(d, &image->offset, patch);
    if (read_below(&d->in, 2)) decode_size(d, &image->alias_pitch, patch);
    image->writable = (int)read_below(&d->in, 2);
    image->constant = (int)read_below(&d->in, 2);
}

static void decode_argument(Decoder *d, cltune_arg *arg, Patch patch) {
    enum { NONE, MEMORY, GIVEN_IMAGE, SCALAR, VALUE, LOCAL, BYTES, KINDS };
    const size_t kind = read_below(&d->in, KINDS);
    const unsigned char *value;
    size_t size;
    patch.arg = arg;
    if (kind == NONE) {
        arg->kind = CLTUNE_ARG_NULL;
    } else if (kind == MEMORY || kind == GIVEN_IMAGE) {
        arg->kind = CLTUNE_ARG_MEMORY;
        arg->bits = decode_memory(d);
        if (kind == MEMORY) return;
        decode_dtype(d); /* the caller makes that image, so its dtype, sizes, channels and flag are passed over */
        for (int i = 0; i < 3; i++) read_number(&d->in);
        read_below(&d->in, 2);
    } else if (kind == SCALAR) {
        arg->kind = CLTUNE_ARG_SCALAR;
        arg->size = DTYPES[patch.dtype = decode_dtype(d)].size;
        value = read_bytes(&d->in, &size);
        if (d->in.is_compact && !size) {
            patch.instruction = decode_instruction(d);
            append(&d->patches, &patch, sizeof patch);
        } else if (require(&d->in, size == arg->size, "a scalar has the wrong size")) {
            arg->bits = little_endian(value, size);
        }
        for (int i = 0; i < 2; i++) decode_string(d); /* its role and name */
    } else if (kind == VALUE) {
        arg->kind = ARG_MISSING_VALUE;
        arg->size = DTYPES[decode_dtype(d)].size;
        arg->name = decode_string(d);
    } else if (kind == BYTES) {
        arg->kind = CLTUNE_ARG_VALUE;
        value = read_bytes(&d->in, &arg->size);
        arg->name = decode_string(d);
        if (d->in.fault) return;
        if (!is_wide(arg)) {
            arg->bits = little_endian(value, arg->size);
        } else if (require(&d->in, make_room(d->exe, arg), "out of memory")) {
            memcpy(bytes_of(arg), value, arg->size);
        }
    } else {
        arg->kind = CLTUNE_ARG_LOCAL;
        decode_size(d, &arg->size, patch);
    }
}

static void decode_launch(Decoder *d, Step *step) {
    const char *wrong_rank = "a launch has the wrong number of dimensions";
    cltune_step *plan = &step->plan;
    Patch patch = {0};
    patch.step = step;
    step->program = &d->programs[read_below(&d->in, d->program_count)];
    plan->program = &step->program->plain;
    plan->kernel = decode_string(d);
    plan->dimensions = read_count(&d->in, 8);
    if (!require(&d->in, plan->dimensions >= 1 && plan->dimensions <= 3, wrong_rank)) return;
    for (unsigned i = 0; i < plan->dimensions; i++) decode_size(d, &plan->global_size[i], patch);
    if (read_below(&d->in, 2) && require(&d->in, read_number(&d->in) == plan->dimensions, wrong_rank)) {
        for (unsigned i = 0; i < plan->dimensions; i++) decode_size(d, &plan->local_size[i], patch);
        require(&d->in, plan->local_size[0] > 0, "a work-group is empty");
    }
    step->args = decoder_keep(d, plan->arg_count = read_count(&d->in, 8), sizeof *step->args);
    for (unsigned i = 0; i < plan->arg_count && !d->in.fault; i++) decode_argument(d, &step->args[i], patch);
    read_below(&d->in, 2); /* whether a user wrote the kernel */
    if (d->in.fault || !step->program->packing.kernel) return;
    require(&d->in, fits_its_struct(step, &step->program->packing),
            "a launch's arguments are not its packed program's");
}

static void decode_transfer(Decoder *d, Step *step) {
    const size_t patched = d->patches.size;
    cltune_memory repeated = {0};
    step->plan.image = decode_memory(d);
    require(&d->in, d->exe->memory[step->plan.image].kind == CLTUNE_IMAGE, "a transfer names no image of the plan");
    decode_image(d, &repeated, 0);
    d->patches.size = patched;
    step->plan.kind = repeated.writable ? CLTUNE_IMAGE_TO_BUFFER : CLTUNE_BUFFER_TO_IMAGE;
}

static void decode_steps(Decoder *d, Step *steps, unsigned count) {
    for (unsigned i = 0; i < count && !d->in.fault; i++) {
        (read_below(&d->in, 2) ? decode_transfer : decode_launch)(d, &steps[i]);
    }
}

static void decode_declarations(Decoder *d, Part *part) {
    const unsigned count = read_count(&d->in, 24);
    part->declarations = decoder_keep(d, count, sizeof *part->declarations);
    while (part->declaration_count < count && !d->in.fault) {
        Declaration *declared = &part->declarations[part->declaration_count++];
        cltune_memory *scratch = &d->exe->memory[declared->memory = decode_declaration(d, CLTUNE_SCRATCH)];
        declared->bytes = read_number(&d->in);
        scratch->constant = (int)read_below(&d->in, d->version > 1 ? SCRATCH_KINDS : STATE);
        if (!d->in.is_compact) scratch->bytes = declared->bytes; /* a model's follows the plans that it takes */
    }
    for (unsigned left = read_count(&d->in, 64); left-- && !d->in.fault;) {
        const unsigned index = decode_declaration(d, CLTUNE_IMAGE);
        if (!d->in.fault) decode_image(d, &d->exe->memory[index], index);
    }
}

/* The preparation is read once to count the steps that follow it, since patches point into their one array. */
static void decode_all_steps(Decoder *d, Part *part) {
    const size_t patched = d->patches.size;
    const unsigned prepares = read_count(&d->in, 64);
    const Reader start = d->in;
    unsigned count;
    decode_steps(d, decoder_keep(d, prepares, sizeof(Step)), prepares);
    count = read_count(&d->in, 64);
    part->steps = decoder_keep(d, (size_t)prepares + count, sizeof *part->steps);
    if (d->in.fault) return;
    d->in = start;
    d->patches.size = patched;
    decode_steps(d, part->steps, prepares);
    read_number(&d->in);
    decode_steps(d, part->steps + prepares, count);
    if (!require(&d->in, d->in.next == d->in.end, "bytes follow its end")) return;
    part->preparation_count = prepares;
    part->step_count = prepares + count;
}

INTERNAL Part *decode_part(Decoder *d) {
    Part *part = add_part(d->exe);
    if (part) {
        decode_declarations(d, part);
        decode_all_steps(d, part);
        part->patches = decoder_keep(d, d->patches.size / sizeof(Patch), sizeof(Patch));
    }
    d->out_of_memory |= !part || d->patches.failed;
    if (require(&d->in, !d->out_of_memory, "out of memory") && d->patches.size) {
        memcpy(part->patches, d->patches.data, d->patches.size);
        part->patch_count = (unsigned)(d->patches.size / sizeof(Patch));
    }
    clear(&d->patches);
    return part;
}

INTERNAL void decode_tables(Decoder *d) {
    cltune_executable *exe = d->exe;
    d->string_count = read_count(&d->in, 9);
    d->strings = decoder_keep(d, d->string_count, sizeof *d->strings);
    d->memory_of = decoder_keep(d, d->string_count, sizeof *d->memory_of);
    exe->memory = decoder_keep(d, d->string_count, sizeof *exe->memory);
    exe->handles = decoder_keep(d, d->string_count, sizeof *exe->handles);
    exe->memory_room = d->string_count + 1;
    if (d->out_of_memory) return;
    d->strings[0] = "";
    for (unsigned i = 0; i < d->string_count; i++) d->strings[i] = read_text(&d->in);
    d->programs = decoder_keep(d, d->program_count = read_count(&d->in, 24), sizeof *d->programs);
    for (unsigned i = 0; i < d->program_count && !d->in.fault; i++) {
        const int is_packed = d->version > 1 && read_below(&d->in, 2);
        decode_program(d, &d->programs[i].plain);
        if (is_packed) decode_packing(d, &d->programs[i].packing);
    }
}

INTERNAL cltune_status decoder_status(const Decoder *d, const char *what) {
    if (d->out_of_memory) return no_memory(d->exe->runtime);
    if (!d->in.fault) return CLTUNE_OK;
    return fail(d->exe->runtime, CLTUNE_ERROR_PLAN, "the %s is damaged: %s", what, d->in.fault);
}

INTERNAL cltune_status decode(Decoder *d, const void *bytes, size_t size) {
    cltune_runtime *rt = d->exe->runtime;
    unsigned char *copy;
    uint64_t length, crc;
    if (size < 32 || memcmp(bytes, "cltplan", 8) != 0) return fail(rt, CLTUNE_ERROR_PLAN, "this is not a plan");
    if (!(copy = keep(d->exe, size, 1))) return no_memory(rt);
    memcpy(copy, bytes, size);
    d->in.next = copy + 8;
    d->in.end = copy + size;
    d->version = read_number(&d->in);
    length = read_number(&d->in);
    crc = read_number(&d->in);
    if (!d->version || d->version > WIRE_VERSION) {
        return fail(rt, CLTUNE_ERROR_PLAN, "the plan has version %llu of the format, and this runtime reads 1 to %d",
                    (unsigned long long)d->version, WIRE_VERSION);
    }
    require(&d->in, length == size - 32 && crc == checksum(rt, copy + 32, size - 32),
            "its length or checksum is wrong");
    decode_tables(d);
    if (!d->in.fault) decode_part(d);
    return decoder_status(d, "plan");
}

cltune_status cltune_load(cltune_runtime *rt, const void *bytes, size_t size, cltune_executable **exe) {
    Decoder d = {0};
    TRY(new_executable(rt, exe));
    d.exe = *exe;
    TRY(release_on_failure(exe, decode(&d, bytes, size)));
    return release_on_failure(exe, use_only_part(*exe));
}
