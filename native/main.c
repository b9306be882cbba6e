/* Runs a model that `cltune export --format bundle` wrote, and shows how an app does so.
 *
 *   run [--device NAME] [--cache DIR] [--repeat N] [--dim NAME=N]... model.cltune INPUT... OUTPUT...
 *   run [--device NAME] [--cache DIR] model.cltune --tokens ID,ID... [--generate N] [--stop ID,ID...]
 *
 * Each tensor is a file of its raw bytes, in the model's own order, types and layouts. A language model takes ids,
 * and prints at most N more. It ends at its own end tokens, or at those of --stop, which may be ''. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include "cltune.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define USAGE \
    "usage: run [--device NAME] [--cache DIR] [--repeat N] [--dim NAME=N]... model.cltune INPUT... OUTPUT...\n" \
    "       run [--device NAME] [--cache DIR] model.cltune --tokens ID,ID... [--generate N] [--stop ID,ID...]\n"
#define USUAL_TOKENS 256

/* Each function here returns 0, or prints why it failed. */
static int failed(cltune_runtime *runtime, cltune_status status) {
    if (status) fprintf(stderr, "Error: %s\n", cltune_error(runtime));
    return status != CLTUNE_OK;
}

static int file_failed(const char *action, const char *path) {
    fprintf(stderr, "Error: cannot %s %s: %s\n", action, path, strerror(errno));
    return 1;
}

static void list(const char *kind, const cltune_tensor *tensors, unsigned count) {
    for (const cltune_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        fprintf(stderr, "  %s %s: %s [", kind, tensor->name, cltune_dtype_name(tensor->dtype));
        for (unsigned axis = 0; axis < tensor->rank; axis++) {
            const char *dim = tensor->dims[axis];
            fprintf(stderr, "%s%s%s%zu", axis ? ", " : "", dim ? dim : "", dim ? "=" : "", tensor->shape[axis]);
        }
        fprintf(stderr, "], %zu bytes\n", tensor->bytes);
    }
}

static int write_input(cltune_runtime *runtime, const cltune_model *model, const cltune_tensor *input, const char *path) {
    char *data = malloc(input->bytes + 1);
    FILE *file = data ? fopen(path, "rb") : NULL;
    const size_t size = file ? fread(data, 1, input->bytes + 1, file) : 0;
    int status = 1;
    if (!file || ferror(file)) {
        file_failed("read", path);
    } else if (size != input->bytes) {
        fprintf(stderr, "Error: %s is too %s for the\n", path, size < input->bytes ? "short" : "long");
        list("input", input, 1);
    } else {
        status = failed(runtime, cltune_write(model->executable, input->buffer, data, size));
    }
    if (file) fclose(file);
    free(data);
    return status;
}

static int read_output(cltune_runtime *runtime, const cltune_model *model, const cltune_tensor *output, const char *path) {
    const size_t size = output->bytes;
    char *data = malloc(size + 1);
    int status = data ? failed(runtime, cltune_read(model->executable, output->buffer, data, size))
                      : file_failed("write", path);
    if (!status) {
        FILE *file = fopen(path, "wb");
        const int whole = file && fwrite(data, 1, size, file) == size;
        if (!file || fclose(file) || !whole) status = file_failed("write", path);
    }
    free(data);
    return status;
}

static double milliseconds(void) {
#ifdef _WIN32
    return clock() * 1e3 / CLOCKS_PER_SEC; /* there it is the wall's clock */
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + now.tv_nsec / 1e6;
#endif
}

static int time_runs(cltune_runtime *runtime, const cltune_model *model, long count) {
    const double start = milliseconds();
    for (long i = 0; i < count; i++) {
        if (failed(runtime, cltune_run(model->executable)) || failed(runtime, cltune_finish(runtime))) return 1;
    }
    printf("%.3f ms a run\n", (milliseconds() - start) / count);
    return 0;
}

typedef struct {
    int32_t *ids; /* NULL unless the option was given */
    size_t count;
} Tokens;

/* What the command line has beside the runtime's options. Each list has room for all of it. */
typedef struct {
    char **paths, **dims; /* a name is followed by its zero byte, and that by its size */
    unsigned path_count, dim_count;
    long repeats;
    Tokens prompt, stop;
    long max_tokens; /* -1 unless it was given */
} Request;

/* It moves the text on. -1 unless that starts with a whole number below 2^31. */
static long next_number(const char **text) {
    const size_t digits = strspn(*text, "0123456789");
    const long long number = digits && digits <= 10 ? strtoll(*text, NULL, 10) : -1;
    *text += digits;
    return number <= INT32_MAX ? (long)number : -1;
}

static int set_tokens(Tokens *tokens, const char *option, const char *listed) {
    const char *next = listed;
    long id = 0;
    free(tokens->ids);
    tokens->ids = calloc(strlen(listed) + 1, sizeof *tokens->ids);
    for (tokens->count = 0; tokens->ids && *(next += strspn(next, ", ")) && (id = next_number(&next)) >= 0;) {
        tokens->ids[tokens->count++] = (int32_t)id;
    }
    if (tokens->ids && id >= 0) return 0;
    fprintf(stderr, "Error: %s takes ids such as 1,2,3, not '%.80s'\n", option, listed);
    return 1;
}

static int set_max_tokens(Request *request, const char *text) {
    const char *next = text;
    if ((request->max_tokens = next_number(&next)) >= 0 && !*next) return 0;
    fprintf(stderr, "Error: --generate takes a whole number, not '%.80s'\n", text);
    return 1;
}

typedef struct {
    size_t count;
    double first, last; /* when those tokens came */
} Printed;

static int print_token(void *user, int32_t token) {
    Printed *printed = user;
    printed->last = milliseconds();
    if (!printed->count) printed->first = printed->last;
    return printf("%s%ld", printed->count++ ? " " : "", (long)token) < 0 || fflush(stdout);
}

static int generate(cltune_runtime *runtime, const cltune_model *model, const Request *request) {
    const size_t context = model->language->context, count = request->prompt.count;
    const size_t room = count < context ? context - count : 0;
    const double start = milliseconds();
    Printed printed = {0, 0, 0};
    cltune_generation generation = {USUAL_TOKENS, print_token, &printed, request->stop.ids, request->stop.count};
    cltune_status status;
    if (request->max_tokens >= 0) generation.max_tokens = (size_t)request->max_tokens;
    else if (room && room < USUAL_TOKENS) generation.max_tokens = room;
    if (request->max_tokens >= 0 && generation.max_tokens > room) {
        fprintf(stderr, "Error: the context of %zu tokens is too small for the prompt's %zu and %zu more\n", context,
                count, generation.max_tokens);
        return 1;
    }
    status = cltune_generate(model, request->prompt.ids, count, &generation);
    if ((!status || printed.count) && (puts("") < 0 || fflush(stdout) || ferror(stdout))) {
        return file_failed("write", "the tokens");
    }
    if (!status && printed.count > 1) {
        fprintf(stderr, "Tokens a second: %.1f in the prompt, %.1f generated\n", 1e3 * count / (printed.first - start),
                1e3 * (printed.count - 1) / (printed.last - printed.first));
    }
    return failed(runtime, status);
}

static unsigned long long size_of(const char *dim) { return strtoull(strchr(dim, 0) + 1, NULL, 10); }

static int add_dim(Request *request, char *dim) {
    char *sign = strrchr(dim, '=');
    const size_t digits = sign ? strlen(sign + 1) : 0;
    if (!digits || digits > 18 || strspn(sign + 1, "0123456789") != digits) {
        fprintf(stderr, "Error: --dim takes a name and a whole number, such as sequence=20, not '%s'\n", dim);
        return 1;
    }
    *sign = 0;
    for (unsigned i = 0; i < request->dim_count; i++) {
        if (strcmp(request->dims[i], dim) != 0 || size_of(request->dims[i]) == size_of(dim)) continue;
        fprintf(stderr, "Error: --dim gives %s both %llu and %llu\n", dim, size_of(request->dims[i]), size_of(dim));
        return 1;
    }
    request->dims[request->dim_count++] = dim;
    return 0;
}

static int set_dims(cltune_runtime *runtime, const cltune_model *model, const Request *request) {
    for (char **dim = request->dims; dim < request->dims + request->dim_count; dim++) {
        const size_t size = size_of(*dim) < SIZE_MAX ? (size_t)size_of(*dim) : SIZE_MAX;
        if (failed(runtime, cltune_set_dim(model->executable, *dim, size))) return 1;
    }
    for (const cltune_dim *dim = model->dims; dim < model->dims + model->dim_count; dim++) {
        int is_set = dim->low == dim->high;
        for (unsigned i = 0; i < request->dim_count; i++) is_set |= strcmp(request->dims[i], dim->name) == 0;
        if (is_set) continue;
        fprintf(stderr, "Error: give --dim %s=N, where N is one of %s\n", dim->name, dim->values);
        return 1;
    }
    return 0;
}

static int run(cltune_runtime *runtime, const Request *request) {
    char **paths = request->paths;
    cltune_model model;
    if (failed(runtime, cltune_load_model(runtime, *paths++, &model))) return 1;
    if (model.language || request->prompt.ids || request->stop.ids || request->max_tokens >= 0) {
        const int has_others = request->path_count > 1 || request->dim_count || request->repeats;
        if (model.language && request->prompt.ids && !has_others) return generate(runtime, &model, request);
        fprintf(stderr, USAGE "This is %s language model, so it takes the %s form.\n", model.language ? "a" : "no",
                model.language ? "second" : "first");
        return 2;
    }
    if (request->path_count != 1 + model.input_count + model.output_count) {
        fprintf(stderr, USAGE "The model takes a file for each of these, in this order:\n");
        list("input", model.inputs, model.input_count);
        list("output", model.outputs, model.output_count);
        for (unsigned i = 0; i < model.dim_count; i++) {
            fprintf(stderr, "The dimension %s may be %s\n", model.dims[i].name, model.dims[i].values);
        }
        return 2;
    }
    if (set_dims(runtime, &model, request)) return 1;
    for (unsigned i = 0; i < model.input_count; i++) {
        if (write_input(runtime, &model, &model.inputs[i], *paths++)) return 1;
    }
    if (failed(runtime, cltune_run(model.executable))) return 1;
    for (unsigned i = 0; i < model.output_count; i++) {
        if (read_output(runtime, &model, &model.outputs[i], *paths++)) return 1;
    }
    if (request->repeats && model.fallback_count) {
        printf("%u steps run a fallback here, in place of their config for %s\n", model.fallback_count, model.device);
    }
    return request->repeats && time_runs(runtime, &model, request->repeats);
}

static int parse(char **words, cltune_options *options, Request *request) {
    int is_wrong = 0;
    for (char *word; !is_wrong && (word = *words++);) {
        int is_bad = 0; /* and that was said */
        if (word[0] != '-' || (request->path_count && word[1] != '-')) request->paths[request->path_count++] = word;
        else if (!*words) is_wrong = 1;
        else if (strcmp(word, "--device") == 0) options->device = *words++;
        else if (strcmp(word, "--cache") == 0) options->cache_directory = *words++;
        else if (strcmp(word, "--repeat") == 0) is_wrong = (request->repeats = strtol(*words++, NULL, 10)) < 1;
        else if (strcmp(word, "--dim") == 0) is_bad = add_dim(request, *words++);
        else if (strcmp(word, "--tokens") == 0) is_bad = set_tokens(&request->prompt, word, *words++);
        else if (strcmp(word, "--stop") == 0) is_bad = set_tokens(&request->stop, word, *words++);
        else if (strcmp(word, "--generate") == 0) is_bad = set_max_tokens(request, *words++);
        else is_wrong = 1;
        if (is_bad) return 1;
    }
    if (is_wrong || !request->path_count) fputs(USAGE, stderr);
    return is_wrong || !request->path_count;
}

int main(int argc, char **argv) {
    cltune_options options = {NULL, NULL, NULL, NULL};
    cltune_runtime *runtime = NULL;
    Request request = {NULL, NULL, 0, 0, 0, {NULL, 0}, {NULL, 0}, -1};
    int status = 2;
    request.paths = calloc((size_t)argc, sizeof *argv);
    request.dims = calloc((size_t)argc, sizeof *argv);
    if (request.paths && request.dims && !parse(argv + 1, &options, &request)) {
        status = cltune_open(&options, &runtime);
        status = failed(runtime, (cltune_status)status) ? 1 : run(runtime, &request);
    }
    cltune_close(runtime);
    free(request.paths);
    free(request.dims);
    free(request.prompt.ids);
    free(request.stop.ids);
    return status;
}
