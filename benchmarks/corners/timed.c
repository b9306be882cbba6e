/* timed WHAT SECONDS  prints the microseconds for writing the inputs, running, and reading the outputs.
 * WHAT is a bundle, or with -DHEADER a problem of table.h. Each input is a file named after its buffer. */
#define _POSIX_C_SOURCE 200809L
#include "cltune.h"
#ifdef HEADER
#include "table.h"
#endif

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_PORTS = 16, TURNS = 3 };

typedef struct {
    const char *name;
    size_t bytes;
    int is_output, is_constant;
    void *data;
} Port;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Gives the count of ports, or 0. */
static unsigned open_ports(cltune_runtime *rt, const char *what, cltune_executable **exe, Port *ports) {
    unsigned count = 0;
#ifdef HEADER
    const cltune_plan *plan = cltune_find(cltune_tuned(), what);
    if (!plan || cltune_build(rt, plan, exe)) return 0;
    for (const cltune_memory *own = plan->memory; own < plan->memory + plan->memory_count; own++) {
        if (own->kind != CLTUNE_TENSOR) continue;
        ports[count++] = (Port){own->name, own->bytes, !strcmp(own->name, "out"), own->constant, NULL};
    }
#else
    cltune_model model;
    if (cltune_load_model(rt, what, &model)) return 0;
    for (; count < model.input_count + model.output_count; count++) {
        const int is_output = count >= model.input_count;
        const cltune_tensor *own = is_output ? &model.outputs[count - model.input_count] : &model.inputs[count];
        ports[count] = (Port){own->buffer, own->bytes, is_output, 0, NULL};
    }
    *exe = model.executable;
#endif
    return count;
}

static int fill(Port *port) {
    if (!(port->data = malloc(port->bytes)) || port->is_output) return !port->data;
    FILE *file = fopen(port->name, "rb");
    return !file || !fread(port->data, port->bytes, 1, file) || fclose(file);
}

static int infer(cltune_executable *exe, const Port *ports, const Port *end, int is_first) {
    for (const Port *port = ports; port < end; port++) {
        if (port->is_output || (port->is_constant && !is_first)) continue;
        if (cltune_write(exe, port->name, port->data, port->bytes)) return 1;
    }
    if (cltune_run(exe)) return 1;
    for (const Port *port = ports; port < end; port++) {
        if (port->is_output && cltune_read(exe, port->name, port->data, port->bytes)) return 1;
    }
    return 0;
}

int main(int argc, char **argv) {
    cltune_options options = {NULL, getenv("CLTUNE_DEVICE"), NULL, NULL};
    cltune_runtime *rt = NULL;
    cltune_executable *exe = NULL;
    Port ports[MAX_PORTS];
    const unsigned count = argc != 3 || cltune_open(&options, &rt) ? 0 : open_ports(rt, argv[1], &exe, ports);
    int failed = !count;
    double best = 1e9;
    for (unsigned i = 0; i < count; i++) failed |= fill(&ports[i]);
    failed = failed || infer(exe, ports, ports + count, 1);
    for (int turn = 0; turn < TURNS && !failed; turn++) {
        const double start = now();
        int runs = 0;
        for (; !failed && (!runs || now() - start < atof(argv[2])); runs++) failed = infer(exe, ports, ports + count, 0);
        const double each = (now() - start) / runs;
        best = each < best ? each : best;
    }
    if (failed) fprintf(stderr, "%s\n", rt ? cltune_error(rt) : "usage: timed WHAT SECONDS");
    else printf("%f\n", best * 1e6);
    cltune_close(rt);
    return failed;
}
