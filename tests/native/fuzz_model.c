/* fuzz_model MODEL COUNT SEED  loads COUNT damaged copies of a bundle whose checksums are right, on the driver that runs
 * nothing, and uses those that load at several sizes. It prints how many were refused, loaded, and ran at some size. */
#include "cltune.c"

#include <assert.h>

static uint64_t state;

static size_t below(size_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(state >> 33) % limit;
}

static size_t next_of_memory(void *source, void *data, size_t size) {
    Reader *left = source;
    if (size > (size_t)(left->end - left->next)) size = (size_t)(left->end - left->next);
    memcpy(data, left->next, size);
    left->next += size;
    return size;
}

static void set_number(char *at, uint64_t number) {
    for (int i = 0; i < 8; i++) at[i] = (char)(number >> 8 * i);
}

/* Of the description. In the first format, a plan with a checksum of its own starts that, and its text comes first. */
static void damage(const cltune_runtime *rt, char *file, size_t length) {
    static const char huge[] = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    const int is_first_format = file[8] == 1;
    const size_t start = is_first_format && length > 4000 ? length - 4000 : 0;
    char *description = file + 32;
    for (size_t edits = 1 + below(4) / 2 * below(4); edits--;) {
        char *at = description + start + below(length - start);
        const size_t room = (size_t)(description + length - at), size = 1 + below(sizeof huge - 1);
        switch (below(6)) {
        case 0: *at ^= (char)(1 << below(8)); break;
        case 1: *at = (char)below(12); break;
        case 2: *at = (char)below(64); break;
        case 3: memmove(at, description + below(length - size), size < room ? size : room); break;
        case 4: memcpy(at, huge + sizeof huge - 1 - size, size < room ? size : room); break;
        default: *at = (char)(*at + (below(2) ? 1 : -1));
        }
    }
    if (is_first_format && little_endian((unsigned char *)description, 8) - 32 < length - 40) {
        set_number(description + 32, checksum(rt, description + 40, little_endian((unsigned char *)description, 8) - 32));
    }
    set_number(file + 24, checksum(rt, description, length));
}

/* The driver runs no kernel, so infinities and the run's number are put where those would have left them. */
static int use(cltune_runtime *rt, const cltune_model *model) {
    static float data[1 << 12];
    cltune_executable *exe = model->executable;
    int has_run;
    if (model->language) {
        const int32_t ids[6] = {0};
        const cltune_generation generation = {below(4), NULL, NULL, ids, 0};
        cltune_rewind(model, below(4));
        return !cltune_logits(model, ids, 1 + below(6), NULL) && !cltune_generate(model, ids, below(2), &generation);
    }
    for (unsigned i = 0; i < model->dim_count; i++) cltune_set_dim(exe, model->dims[i].name, below(11));
    for (size_t i = 0; i < 64; i++) data[i] = 1e30f * 1e30f * (float)below(2);
    for (const cltune_tensor *input = model->inputs; input < model->inputs + model->input_count; input++) {
        for (unsigned axis = 0; axis < input->rank; axis++) assert(!input->dims[axis] || strlen(input->dims[axis]) + 1);
        if (input->bytes <= sizeof data) cltune_write(exe, input->buffer, input->fixed ? input->fixed : data, input->bytes);
    }
    has_run = !cltune_run(exe);
    cltune_write(exe, "between", data, 64);
    if (below(2)) cltune_write(exe, "status", (uint32_t[]){below(8) ? 0 : exe->model->run, exe->model->run}, 8);
    for (const cltune_tensor *output = model->outputs; output < model->outputs + model->output_count; output++) {
        if (output->bytes > sizeof data) continue;
        cltune_write(exe, output->buffer, data, output->bytes);
        cltune_read(exe, output->buffer, data, output->bytes);
    }
    if (!below(4)) cltune_reset(exe);
    cltune_finish(rt);
    return has_run;
}

/* The driver is told that each kernel takes the arguments that it is given, as the first format's are in macros. */
static const cltune_runtime *runtime;

static cl_int any_count(cl_kernel kernel, cl_uint query, size_t room, void *to, size_t *given) {
    (void)query, (void)room, (void)given;
    EACH_STEP(step, runtime->executables) {
        if (step->kernel == kernel) *(cl_uint *)to = step->plan.arg_count;
    }
    return 0;
}

static cl_int any_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    static char copy[MAX_STRUCT];
    (void)kernel, (void)index;
    if (value && size <= sizeof copy) memcpy(copy, value, size);
    return 0;
}

int main(int argc, char **argv) {
    long count = atol(argv[2]), refused = 0, loaded = 0, ran = 0;
    FILE *file = fopen(argv[1], "rb");
    Bytes whole = {0};
    cltune_runtime *rt;
    for (int byte; (byte = fgetc(file)) != EOF;) append(&whole, &(char){(char)byte}, 1);
    fclose(file);
    state = (uint64_t)atol(argv[argc - 1]);
    assert(!cltune_open(NULL, &rt));
    runtime = rt;
    rt->cl.GetKernelInfo = any_count;
    rt->cl.SetKernelArg = any_argument;
    for (long number = -1; number < count; number++) {
        char *copy = memcpy(malloc(whole.size), whole.data, whole.size);
        Reader left = {(unsigned char *)copy, (unsigned char *)copy + whole.size, NULL, 0};
        cltune_model model;
        cltune_status status;
        int has_run = 0;
        if (number >= 0) damage(rt, copy, (size_t)little_endian((unsigned char *)copy + 16, 8));
        status = cltune_read_model(rt, next_of_memory, &left, &model);
        free(copy);
        for (int i = 0; i < 4 && !status; i++) has_run |= use(rt, &model);
        if (number < 0 && !has_run) return fprintf(stderr, "%s\n", cltune_error(rt));
        assert(!status || (!model.executable && *cltune_error(rt)));
        cltune_release(model.executable);
        if (number % 50 == 0) drop_programs(rt, &rt->programs);
        if (number >= 0) refused += status != CLTUNE_OK, loaded += !status, ran += has_run;
    }
    cltune_close(rt);
    clear(&whole);
    printf("%ld %ld %ld\n", refused, loaded, ran);
    return 0;
}
