/* Judging a model's run: the sizes and fixed values of its inputs, bad indices, and overflows of float16. */
#include "model/model.h"

static Port *port_of(Port *ports, unsigned count, unsigned index) {
    EACH(Port, port, ports, count) {
        if (port->buffer == index) return port;
    }
    return NULL;
}

INTERNAL void note_new_buffer(cltune_executable *exe, unsigned index, int is_callers) {
    Port *input = exe->model ? port_of(exe->model->inputs, exe->model->shown.input_count, index) : NULL;
    if (input) input->is_callers = is_callers, input->was_written = 0;
}

static cltune_status require_fixed(cltune_runtime *rt, const cltune_tensor *input, const void *data, size_t size) {
    if (!size || memcmp(data, input->fixed, size < input->bytes ? size : input->bytes) == 0) return CLTUNE_OK;
    return fail(rt, CLTUNE_ERROR_USAGE, "the model was exported for other values of %s, on which its shapes depend",
                input->name);
}

INTERNAL cltune_status check_input(cltune_executable *exe, unsigned index, const void *data, size_t size) {
    Port *input = port_of(exe->model->inputs, exe->model->shown.input_count, index);
    if (!input) return CLTUNE_OK;
    if (input->tensor->fixed) return require_fixed(exe->runtime, input->tensor, data, size);
    if (input->is_sized && size != input->tensor->bytes) return wrong_input_size(exe->model, input, size);
    input->was_written = input->is_sized && !input->is_callers;
    input->written = size;
    return CLTUNE_OK;
}

void cltune_set_seed(const cltune_model *shown, uint32_t seed) {
    shown->executable->model->seed = seed;
    shown->executable->model->draws = 0;
}

INTERNAL cltune_status begin_run(cltune_executable *exe) {
    Model *model = exe->model;
    TRY(require_own_run(model));
    EACH(Port, input, model->inputs, model->shown.input_count) {
        if (!input->was_written || input->written == input->tensor->bytes) continue;
        return wrong_input_size(model, input, input->written);
    }
    const uint64_t draw = (uint64_t)model->seed << 32 | ++model->draws; /* as in tuner/ops/random/problem.py */
    if (has_value(exe, "draw")) TRY(cltune_set_value(exe, "draw", &draw, sizeof draw));
    TRY(run_early_stages(model));
    TRY(begin_stage(model));
    model->has_failed = 0;
    return CLTUNE_OK;
}

INTERNAL cltune_status begin_stage(Model *model) {
    cltune_executable *exe = model->d.exe;
    TRY(apply_sizes(model));
    EACH(Port, output, model->outputs, model->shown.output_count) output->written = output->tensor->bytes;
    model->ran = model->variant;
    model->run = model->run % UINT32_MAX + 1;
    model->status_fetched = model->status_passed = model->reported = 0;
    EACH(Port, input, model->inputs, model->shown.input_count) {
        input->is_fetched = input->found && input->is_callers;
        if (input->is_fetched) TRY(read_at(exe, input->buffer, 0, 0, input->found, input->tensor->bytes));
    }
    return model->status ? cltune_set_value(exe, "run", &model->run, sizeof model->run) : CLTUNE_OK;
}

/* It does not wait, since the caller is about to. */
static cltune_status fetch_status(Model *model) {
    if (!model->status || model->status_fetched) return CLTUNE_OK;
    TRY(read_at(model->d.exe, model->status_buffer, 0, 0, model->status, model->status_bytes));
    model->status_fetched = 1;
    return CLTUNE_OK;
}

/* After a wait for the run: what can be told without its outputs. */
static cltune_status judge_status(Model *model) {
    cltune_runtime *rt = model->d.exe->runtime;
    model->reported = 1;
    if (model->status_passed) return CLTUNE_OK;
    EACH(Port, input, model->inputs, model->shown.input_count) {
        if (input->is_fetched) TRY(require_fixed(rt, input->tensor, input->found, input->tensor->bytes));
    }
    for (size_t i = 0; i < model->status_bytes / 4; i++) {
        if (memcmp(model->status + 4 * i, &model->run, 4) != 0) continue;
        if (i < model->ran->complaint_count) return fail(rt, CLTUNE_ERROR_INPUT, "%s", model->ran->complaints[i]);
        TRY(judge_overflow(model));
    }
    model->status_passed = 1;
    return CLTUNE_OK;
}

static int has_float16(const Model *model) { return model->ran->traces.next != model->ran->traces.end; }

INTERNAL cltune_status read_after_run(Model *model, unsigned index, void *data, size_t size) {
    TRY(fetch_status(model));
    TRY(read_at(model->d.exe, index, 1, 0, data, size));
    return judge_status(model);
}

static cltune_status require_outputs(const Model *model) {
    if (!model->has_failed) return CLTUNE_OK;
    return fail(model->d.exe->runtime, CLTUNE_ERROR_USAGE, "the latest run has failed, so it has no outputs");
}

INTERNAL cltune_status read_output(cltune_executable *exe, unsigned index, void *data, size_t size) {
    Model *model = exe->model;
    const Port *output = port_of(model->outputs, model->shown.output_count, index);
    if (!output) return read_at(exe, index, 1, 0, data, size);
    TRY(require_outputs(model));
    TRY(read_after_run(model, index, data, size));
    if (size > output->written) size = output->written;
    if (!has_float16(model) || all_finite(data, size, output->tensor->dtype)) return CLTUNE_OK;
    return judge_output(model, index);
}

cltune_status cltune_finish(cltune_runtime *rt) {
    TRY(require_queue(rt));
    for (cltune_executable *exe = rt->executables; exe; exe = exe->next) {
        if (exe->model && exe->model->run) TRY(fetch_status(exe->model));
    }
    TRY(CALL(rt, Finish, rt->queue));
    for (cltune_executable *exe = rt->executables; exe; exe = exe->next) {
        if (exe->model && exe->model->run && !exe->model->reported) TRY(judge_status(exe->model));
    }
    return CLTUNE_OK;
}

cltune_status cltune_check(const cltune_model *shown) {
    cltune_executable *exe = shown->executable;
    Model *model = exe->model;
    if (!model->run) return fail(exe->runtime, CLTUNE_ERROR_USAGE, "the model has not run");
    TRY(require_outputs(model));
    TRY(fetch_status(model));
    TRY(CALL(exe->runtime, Finish, exe->runtime->queue));
    TRY(judge_status(model));
    EACH(Port, output, model->outputs, has_float16(model) ? shown->output_count : 0) {
        void *data = malloc(output->written + 1);
        if (!data) return no_memory(exe->runtime);
        const cltune_status status = read_output(exe, output->buffer, data, output->written);
        free(data);
        TRY(status);
    }
    return CLTUNE_OK;
}
