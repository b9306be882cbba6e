/* Going down each layer's configs to the first that the driver takes, as tuner/runtime/fallback.py does.
 *
 * A config's weights are prepared for it alone, so it is tried before they arrive, on memory that holds anything. */
#include "model/model.h"

#define HARMLESS_PRIVATE_BYTES 32 /* as in tuner/device/probes.py */

#define EACH_LAYER(layer, model) \
    EACH(Variant, variant, (model)->variants, (model)->variant_count) \
    EACH(Layer, layer, variant->layers, variant->layer_count + variant->run_count)

INTERNAL cltune_status require_part(Model *model, StoredPlan *plan) {
    if (plan->part) return CLTUNE_OK;
    model->d.in = plan->bytes;
    Part *part = decode_part(&model->d);
    TRY(decoder_status(&model->d, "model"));
    plan->part = part;
    return CLTUNE_OK;
}

/* Some drivers crash on a launch that passes a limit, and others only refuse it. */
static cltune_status require_limits(const Model *model, const Step *step) {
    cltune_runtime *rt = model->d.exe->runtime;
    const uint64_t limit = kernel_number(rt, step->kernel, CL_KERNEL_WORK_GROUP_SIZE);
    const uint64_t room = model->is_own_device ? 0 : device_number(rt, CL_DEVICE_LOCAL_MEM_SIZE);
    uint64_t size = 1;
    if (rt->low_kernel_limits) return CLTUNE_OK;
    for (unsigned i = 0; i < step->plan.dimensions; i++) size *= step->plan.local_size[i];
    if (limit && size > limit) {
        return fail(rt, CLTUNE_ERROR_BUILD, "the driver allows the kernel '%s' work-groups of %llu, not of %llu",
                    step->plan.kernel, (unsigned long long)limit, (unsigned long long)size);
    }
    if (!room || kernel_number(rt, step->kernel, CL_KERNEL_LOCAL_MEM_SIZE) <= room) return CLTUNE_OK;
    return fail(rt, CLTUNE_ERROR_BUILD, "the kernel '%s' needs too much local memory", step->plan.kernel);
}

static int was_launched(const Step *step) {
    const Step *earlier = step->program->launched;
    return earlier && strcmp(earlier->plan.kernel, step->plan.kernel) == 0 &&
           memcmp(earlier->plan.local_size, step->plan.local_size, sizeof step->plan.local_size) == 0;
}

INTERNAL cltune_status enqueue_part(cltune_executable *exe, const Part *part) {
    EACH(Declaration, declared, part->declarations, part->declaration_count) {
        exe->memory[declared->memory].bytes = declared->bytes;
        if (exe->memory[declared->memory].constant == STATE) TRY(fill_with_zeros(exe, declared->memory));
    }
    EACH(Step, step, part->steps, part->step_count) TRY(enqueue(exe, step, NULL, NULL));
    return CLTUNE_OK;
}

/* That also makes the drivers compile which do so at a first launch, as PoCL does. */
static cltune_status launch_once(cltune_executable *exe, const Part *part) {
    cltune_runtime *rt = exe->runtime;
    const cltune_status status = enqueue_part(exe, part);
    const cl_int code = rt->cl.Finish(rt->queue);
    for (unsigned i = exe->memory_count; i-- > 0;) release_memory(exe, i);
    EACH(Step, step, part->steps, part->step_count) {
        step->arguments_set = 0;
        if (step->kernel && !status && !code && !is_empty(step)) step->program->launched = step;
    }
    return status ? status : check(rt, "clFinish", code);
}

static cltune_status try_plan(Model *model, const Case *tried) {
    cltune_executable *exe = model->d.exe;
    StoredPlan *plan = tried->plan;
    int is_new = 0;
    TRY(create_kernels(exe, plan->part));
    evaluate(&model->d.expressions, tried->example);
    TRY(apply_patches(model, plan->part));
    EACH(Step, step, plan->part->steps, plan->part->step_count) {
        if (!step->kernel) continue;
        const uint64_t bytes = kernel_number(exe->runtime, step->kernel, CL_KERNEL_PRIVATE_MEM_SIZE);
        if (!step->prepares && bytes > plan->private_bytes) plan->private_bytes = bytes;
        TRY(require_limits(model, step));
        is_new |= !was_launched(step);
    }
    return is_new ? launch_once(exe, plan->part) : CLTUNE_OK;
}

/* The most private memory of the choice's kernels, if that shows a spill. Some drivers give a few bytes for any. */
static uint64_t spilled_bytes(cltune_runtime *rt, const Choice *choice) {
    static const char *const source = "kernel void least(global int *out) { *out = 0; }";
    static const cltune_program simplest = {&source, 1, ""};
    uint64_t most = 0, usual = HARMLESS_PRIVATE_BYTES;
    cl_program program;
    cl_kernel kernel;
    cl_int code;
    EACH(Case, tried, choice->cases, choice->case_count) {
        if (tried->plan->private_bytes > most) most = tried->plan->private_bytes;
    }
    if (most <= usual || !rt->is_gpu || rt->cheap_spills) return 0;
    if (!get_program(rt, &simplest, NULL, NULL, &program) && (kernel = rt->cl.CreateKernel(program, "least", &code))) {
        usual += kernel_number(rt, kernel, CL_KERNEL_PRIVATE_MEM_SIZE);
        rt->cl.ReleaseKernel(kernel);
    }
    return most > usual ? most : 0;
}

/* A refusal is no error here. */
static cltune_status try_next_choice(Model *model, Layer *layer) {
    cltune_runtime *rt = model->d.exe->runtime;
    Choice *choice = &layer->choices[layer->next++];
    EACH(Case, tried, choice->cases, choice->case_count) {
        StoredPlan *plan = tried->plan;
        const cltune_status status = plan->was_tried ? CLTUNE_OK : try_plan(model, tried);
        plan->was_tried = 1;
        if (status && status != CLTUNE_ERROR_BUILD && status != CLTUNE_ERROR_DRIVER) return status;
        if (status && !(plan->failure = keep_text(model->d.exe, rt->error))) return no_memory(rt);
        if (!layer->failure && !layer->taken) layer->failure = plan->failure;
        if (plan->failure) return CLTUNE_OK;
    }
    if (!layer->taken) {
        /* With the binaries comes the choice that the export made on this very driver. */
        const unsigned rivals = model->has_binaries && choice == layer->choices ? 0 : choice->rivals;
        layer->taken = choice;
        layer->first_spilled = layer->spilled = rivals ? spilled_bytes(rt, choice) : 0;
        layer->end = layer->next + rivals;
    } else {
        const uint64_t spilled = spilled_bytes(rt, choice);
        const int is_clear_gain = spilled < layer->spilled && spilled < (layer->first_spilled + 1) / 2;
        if (is_clear_gain) layer->taken = choice, layer->spilled = spilled;
    }
    if (!layer->spilled) layer->end = layer->next;
    return CLTUNE_OK;
}

/* Lists the programs of each layer's next choice, and counts the layers that have one. */
static cltune_status list_next_choices(Model *model, unsigned *count) {
    *count = 0;
    EACH_LAYER(layer, model) {
        while (layer->next < layer->end && !layer->choices[layer->next].is_possible) layer->next++;
        if (layer->next == layer->end && !layer->taken && !layer->length) {
            return fail(model->d.exe->runtime, CLTUNE_ERROR_BUILD,
                        "the model was made for %.200s, and no config of its step %.200s runs here: %s",
                        model->shown.device, layer->name, layer->failure ? layer->failure : "the device is too small");
        }
        if (layer->next == layer->end) continue;
        ++*count;
        EACH(Case, next, layer->choices[layer->next].cases, layer->choices[layer->next].case_count) {
            TRY(require_part(model, next->plan));
            EACH(Step, step, next->plan->part->steps, next->plan->part->step_count) {
                if (step->program) step->program->is_listed = 1;
            }
        }
    }
    return CLTUNE_OK;
}

/* Only a part that has been taken has given memory its bytes. */
static int names_taken_state(const cltune_executable *exe, const Step *step) {
    EACH(cltune_arg, arg, step->args, step->plan.arg_count) {
        const cltune_memory *memory = arg->kind == CLTUNE_ARG_MEMORY ? &exe->memory[arg->bits] : NULL;
        if (memory && memory->constant == STATE && memory->bytes) return 1;
    }
    return 0;
}

/* A part's weights are prepared once, and not at all if another part's are the same. State that several parts set up
 * is that of tuner/plan/steady.py: they all run together, so the first does it for all. */
static void plan_preparation(cltune_executable *exe, Part *part) {
    int is_done = 0;
    EACH(Declaration, declared, part->declarations, part->declaration_count) {
        is_done |= exe->memory[declared->memory].constant == PREPARED && exe->memory[declared->memory].bytes;
    }
    EACH(Step, step, part->steps, part->preparation_count) {
        step->is_spent = names_state(exe, step) ? names_taken_state(exe, step) : is_done;
        step->runs_once = step->is_spent || !names_state(exe, step);
    }
}

static void take_plan(cltune_executable *exe, StoredPlan *plan) {
    Part *part = plan->part;
    if (plan->is_taken) return;
    plan->is_taken = 1;
    plan_preparation(exe, part);
    EACH(Declaration, declared, part->declarations, part->declaration_count) {
        cltune_memory *memory = &exe->memory[declared->memory];
        if (declared->bytes > memory->bytes) memory->bytes = declared->bytes;
    }
    part->next = exe->parts;
    exe->parts = part;
}

/* Its launch was made for the plans, and so the weights, of its layers' first choices. */
static void take_run(cltune_executable *exe, Layer *run, Layer *layers) {
    if (!run->taken) return;
    EACH(Layer, layer, layers, run->length) {
        if (layer->taken != layer->choices) return;
    }
    EACH(Layer, layer, layers, run->length) layer->in_run = run;
    EACH(Case, taken, run->taken->cases, run->taken->case_count) take_plan(exe, taken->plan);
}

static cltune_status keep_taken_plans(Model *model) {
    cltune_executable *exe = model->d.exe;
    size_t steps = 0;
    for (const Part *part = exe->parts; part; part = part->next) {
        EACH(Declaration, own, part->declarations, part->declaration_count) exe->memory[own->memory].bytes = 0;
    }
    exe->parts = NULL;
    EACH(Variant, variant, model->variants, model->variant_count) {
        unsigned fallbacks = 0;
        EACH(Layer, layer, variant->layers, variant->layer_count) {
            EACH(Case, taken, layer->taken->cases, layer->taken->case_count) take_plan(exe, taken->plan);
            fallbacks += layer->failure || !layer->choices->is_possible;
        }
        EACH(Layer, run, variant->layers + variant->layer_count, variant->run_count) {
            take_run(exe, run, variant->layers + run->first);
        }
        if (fallbacks > model->shown.fallback_count) model->shown.fallback_count = fallbacks;
    }
    EACH(StoredPlan, plan, model->plans, model->plan_count) {
        if (plan->is_taken) steps += plan->part->step_count;
        if (plan->is_taken || !plan->part) continue;
        EACH(Step, step, plan->part->steps, plan->part->step_count) release_kernel(exe->runtime, step);
        plan->part = NULL;
    }
    return make_lists(exe, steps);
}

/* In rounds, so that the programs of many layers' next choices are built side by side. */
INTERNAL cltune_status take_choices(Model *model) {
    for (unsigned count, tried = 0;; tried = 0) {
        TRY(list_next_choices(model, &count));
        if (!count) return keep_taken_plans(model);
        TRY(build_listed(&model->d));
        EACH_LAYER(layer, model) {
            if (layer->next == layer->end) continue;
            TRY(report_progress(model->d.exe->runtime, BUILT + (TRIED - BUILT) * tried++ / count));
            TRY(try_next_choice(model, layer));
        }
    }
}
