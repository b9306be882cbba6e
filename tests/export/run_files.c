/* Runs the plan that LOOKUPS gives for argv[1] on the files <tensor>.in, and writes the file "out".
 * Further arguments are pairs of a value's name and its 32 bits. */
#include "cltune_table.h"
#include "run_plan.h"

static const cltune_plan *look_up(const cltune_table *table, int which, cltune_storage *storage) {
    switch (which) {
#include "lookups.h"
    }
    (void)storage;
    return NULL;
}

static void move(const runner *r, unsigned index, const char *path, int reading) {
    const size_t bytes = (size_t)r->plan->memory[index].bytes;
    FILE *file = fopen(path, reading ? "rb" : "wb");
    char *data = (char *)malloc(bytes + 1);
    if (reading) {
        check(fread(data, 1, bytes + 1, file) != bytes, "reading a tensor of the plan's size");
        check(clEnqueueWriteBuffer(r->queue, r->memory[index], CL_TRUE, 0, bytes, data, 0, NULL, NULL), path);
    } else {
        check(clEnqueueReadBuffer(r->queue, r->memory[index], CL_TRUE, 0, bytes, data, 0, NULL, NULL), path);
        fwrite(data, 1, bytes, file);
    }
    free(data);
    fclose(file);
}

int main(int argc, char **argv) {
    cltune_storage storage;
    const cltune_plan *plan = look_up(cltune_tuned(), atoi(argv[1]), &storage);
    printf("%s\n%s\n%s", plan ? plan->problem : "none", plan ? plan->config : "", plan ? plan->name : "");
    if (!plan || (argc == 3 && strcmp(argv[2], "describe") == 0)) return 0;

    cl_device_id device = find_device(cltune_tuned());
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    runner r = runner_create(context, device, clCreateCommandQueue(context, device, 0, NULL), plan);
    unsigned out = 0;
    for (unsigned i = 0; i < plan->memory_count && plan->memory[i].kind == CLTUNE_TENSOR; i++) {
        char path[64];
        snprintf(path, sizeof path, "%s.in", plan->memory[i].name);
        if (strcmp(path, "out.in") == 0) out = i;
        else move(&r, i, path, 1);
    }
    for (int i = 2; i + 1 < argc; i += 2) {
        const uint32_t bits = (uint32_t)strtoul(argv[i + 1], NULL, 10);
        runner_set_value(&r, argv[i], &bits);
    }
    runner_prepare(&r);
    runner_run(&r);
    move(&r, out, "out", 0);
    runner_release(&r);
    return 0;
}
