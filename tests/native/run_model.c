/* run_model MODEL COMMAND...  carries out each command on a bundle, and prints a line for each: its status and message.
 *
 *   write:N:FILE   input N gets the file's bytes         own:N:FILE     so does a buffer of the caller's in its place
 *   poke:N:FILE    they go into that buffer, unseen      read:N:FILE    output N goes into the file
 *   dim:N:NAME     that dimension gets the size N
 *   shape:N:ANY    prints output N's shape in place of a message
 *   seed:N:ANY     the random operators get the seed N
 *   logits:0:IDS   appends 1,2,3 or none for -, and writes the file `logits`
 *   tokens:N:IDS   appends those and generates N more    until:N:IDS    the same, until the callback has got N
 *   keep:N:ANY     forgets all but N tokens              sequence:0:FILE  they go into the file
 *   run, finish, check, reset
 *
 * With CANCEL_AT, it first prints each progress of the loading, and cancels at the first that is at least that. */
#define CL_TARGET_OPENCL_VERSION 120
#include "cltune.h"

#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char data[1 << 26], shown[2048];
static cl_mem own;

typedef struct {
    const cltune_model *model;
    unsigned left;
} Taking;

static int take(void *user, int32_t token) {
    Taking *taking = user;
    const cltune_language *language = taking->model->language;
    if (token != language->tokens[language->length - 1] || !cltune_rewind(taking->model, 0)) abort();
    return !--taking->left;
}

static void save(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    fwrite(bytes, 1, size, file);
    fclose(file);
}

static cltune_status append(const cltune_model *model, char verb, unsigned number, char *listed) {
    static float logits[1024];
    int32_t ids[128];
    size_t count = 0;
    Taking taking = {model, number};
    const cltune_generation generation = {verb == 'u' ? SIZE_MAX : number, verb == 'u' ? take : NULL, &taking, NULL, 0};
    cltune_status status;
    for (char *id = strtok(listed, ","); id && strcmp(id, "-") != 0; id = strtok(NULL, ",")) ids[count++] = atoi(id);
    if (verb != 'l') return cltune_generate(model, ids, count, &generation);
    if (!(status = cltune_logits(model, ids, count, logits))) save("logits", logits, 4 * model->language->vocabulary);
    return status;
}

static cltune_status carry_out(cltune_runtime *rt, const cltune_model *model, const char *command) {
    char verb[16], path[256];
    unsigned number;
    size_t size;
    FILE *file;
    cl_context context;
    if (sscanf(command, "%15[a-z]:%u:%255s", verb, &number, path) < 3) {
        if (strcmp(verb, "reset") == 0) return cltune_reset(model->executable);
        return *verb == 'r' ? cltune_run(model->executable) : *verb == 'f' ? cltune_finish(rt) : cltune_check(model);
    }
    if (strchr("ltu", *verb)) return append(model, *verb, number, path);
    if (*verb == 'k') return cltune_rewind(model, number);
    if (strcmp(verb, "sequence") == 0) return save(path, model->language->tokens, 4 * model->language->length), CLTUNE_OK;
    if (strcmp(verb, "shape") == 0) {
        char *end = shown;
        const cltune_tensor *output = &model->outputs[number];
        for (unsigned axis = 0; axis < output->rank; axis++) end += sprintf(end, "%zu,", output->shape[axis]);
        return strcpy(end, "."), CLTUNE_OK;
    }
    if (*verb == 's') return cltune_set_seed(model, number), CLTUNE_OK;
    if (*verb == 'd') return cltune_set_dim(model->executable, path, number);
    if (*verb == 'r') {
        const cltune_tensor *output = &model->outputs[number];
        const cltune_status status = cltune_read(model->executable, output->buffer, data, output->bytes);
        save(path, data, output->bytes);
        return status;
    }
    size = fread(data, 1, sizeof data, file = fopen(path, "rb"));
    fclose(file);
    if (*verb == 'w') return cltune_write(model->executable, model->inputs[number].buffer, data, size);
    if (*verb == 'p') return (cltune_status)clEnqueueWriteBuffer(cltune_queue(rt), own, 1, 0, size, data, 0, NULL, NULL);
    clGetCommandQueueInfo(cltune_queue(rt), CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    own = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, data, NULL);
    return cltune_set_buffer(model->executable, model->inputs[number].buffer, own);
}

static int show_progress(void *limit, double done) {
    printf("%.17g\n", done);
    return done >= atof(limit);
}

int main(int argc, char **argv) {
    cltune_runtime *rt;
    cltune_model model;
    int failed = cltune_open(NULL, &rt);
    if (!failed && getenv("CANCEL_AT")) cltune_set_progress(rt, show_progress, getenv("CANCEL_AT"));
    if (!failed) failed = cltune_load_model(rt, argv[1], &model);
    if (failed) fputs(cltune_error(rt), stderr);
    for (int i = 2; i < argc && !failed; i++) {
        const cltune_status status = carry_out(rt, &model, argv[i]);
        printf("%d %s\n", (int)status, status ? cltune_error(rt) : shown);
        *shown = 0;
    }
    cltune_close(rt);
    return failed;
}
