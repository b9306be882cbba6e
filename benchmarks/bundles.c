/* bundles MODEL  loads a bundle, and runs it on zeros at every size of its first changing dimension, in a scattered order.
 * A language model decodes instead.
 * It prints what bundles.py reports. It includes the runtime, to time its part for a new size and count its memory. */
#include "cltune.c"

#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static int by_value(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static cltune_status infer(const cltune_model *model, void *zeros, void *room) {
    for (const cltune_tensor *input = model->inputs; input < model->inputs + model->input_count; input++) {
        TRY(cltune_write(model->executable, input->buffer, input->fixed ? input->fixed : zeros, input->bytes));
    }
    TRY(cltune_run(model->executable));
    return cltune_read(model->executable, model->outputs->buffer, room, model->outputs->bytes);
}

static size_t device_bytes(const cltune_executable *exe) {
    size_t total = 0, size;
    for (unsigned i = 0; i < exe->memory_count; i++) {
        if (!exe->handles[i] || exe->memory[i].alias_pitch) continue;
        if (!exe->runtime->cl.GetMemObjectInfo(exe->handles[i], CL_MEM_SIZE, sizeof size, &size, NULL)) total += size;
    }
    return total;
}

/* All that a run does for a new size before it enqueues. */
static cltune_status resize(cltune_executable *exe, const char *name, size_t size) {
    TRY(cltune_set_dim(exe, name, size));
    TRY(apply_sizes(exe->model));
    return make_all_ready(exe);
}

static cltune_status measure_decoding(const cltune_model *model) {
    enum { DECODED = 128, TURNS = 3 };
    const int32_t first = 1;
    const cltune_generation how = {DECODED, NULL, NULL, &first, 0};
    double times[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        TRY(cltune_rewind(model, 0));
        times[turn] = now();
        TRY(cltune_generate(model, &first, 1, &how));
        times[turn] = now() - times[turn];
    }
    qsort(times, TURNS, sizeof *times, by_value);
    printf("{\"tokens_per_s\": %.2f, \"tokens\": [", 1e3 * DECODED / times[TURNS / 2]);
    for (int i = 1; i <= DECODED; i++) printf("%ld%s", (long)model->language->tokens[i], i < DECODED ? ", " : "]}\n");
    return CLTUNE_OK;
}

static cltune_status measure(cltune_runtime *rt, const char *path, double started) {
    enum { COUNTED = 200, PRIME = 7919 };
    const cltune_dim *changing = NULL;
    double times[COUNTED] = {0};
    size_t most = 1;
    cltune_model model;
    TRY(cltune_load_model(rt, path, &model));
    const double loaded = now();
    if (model.language) return measure_decoding(&model);
    for (unsigned i = 0; i < model.input_count; i++) most += model.inputs[i].capacity;
    void *zeros = calloc(most, 1), *room = malloc(model.outputs->capacity + 1);
    for (const cltune_dim *dim = model.dims + model.dim_count; dim-- > model.dims;) {
        TRY(cltune_set_dim(model.executable, dim->name, dim->high));
        if (dim->low < dim->high) changing = dim;
    }
    TRY(infer(&model, zeros, room));
    printf("{\"load_ms\": %.0f, \"first_result_ms\": %.0f", loaded - started, now() - started);
    for (size_t i = 0; changing && i < COUNTED; i++) {
        const double start = now();
        TRY(resize(model.executable, changing->name, changing->low + i * PRIME % (changing->high - changing->low + 1)));
        times[i] = now() - start;
        if (i % 10 == 0) TRY(infer(&model, zeros, room));
    }
    qsort(times, COUNTED, sizeof *times, by_value);
    if (changing) printf(", \"new_size_ms\": %.4f, \"slowest_new_size_ms\": %.4f", times[COUNTED / 2], times[COUNTED - 1]);
    printf(", \"device_bytes\": %zu}\n", device_bytes(model.executable));
    return CLTUNE_OK;
}

int main(int argc, char **argv) {
    const double started = now();
    cltune_runtime *rt;
    const int failed = cltune_open(NULL, &rt) || measure(rt, argv[argc - 1], started);
    if (failed) fprintf(stderr, "%s\n", cltune_error(rt));
    return failed;
}
