/* Building a model's programs on several threads. */
#include "model/model.h"

/* Under BUILDS_LOCK. */
typedef struct {
    Decoder *d;
    unsigned next, built, count;
    cltune_status status;
} Builds;

typedef struct {
    Builds *builds;
    cltune_runtime own; /* a copy, with an error and programs of its own */
    int is_caller;      /* only the caller's thread calls the caller's function */
} Builder;

static WireProgram *next_listed(Builds *builds) {
    WireProgram *found = NULL;
    take_lock(BUILDS_LOCK);
    while (!found && !builds->status && builds->next < builds->d->program_count) {
        WireProgram *program = &builds->d->programs[builds->next++];
        if (program->is_listed) found = program;
    }
    release_lock(BUILDS_LOCK);
    return found;
}

static cltune_status build_one(cltune_runtime *rt, WireProgram *program) {
    Packing *packing = &program->packing;
    cl_program ignored;
    if (!packing->kernel) return get_program(rt, &program->plain, NULL, &program->binary, &ignored);
    if (!rt->lacks_ptx && !get_program(rt, &program->plain, packing, &program->binary, &ignored)) return CLTUNE_OK;
    packing->kernel = NULL;
    return get_program(rt, &program->plain, NULL, NULL, &ignored);
}

static void *build_some(void *item) {
    Builder *builder = item;
    Builds *builds = builder->builds;
    for (WireProgram *program; (program = next_listed(builds));) {
        cltune_status status = build_one(&builder->own, program);
        double done;
        take_lock(BUILDS_LOCK);
        if (status && !(program->failure = keep_text(builds->d->exe, builder->own.error))) {
            builds->status = CLTUNE_ERROR_MEMORY;
        }
        done = BUILT * ++builds->built / builds->count;
        release_lock(BUILDS_LOCK);
        if (!builder->is_caller || !(status = report_progress(builds->d->exe->runtime, done))) continue;
        take_lock(BUILDS_LOCK);
        builds->status = status;
        release_lock(BUILDS_LOCK);
    }
    return NULL;
}

static void take_over_programs(cltune_runtime *rt, cltune_runtime *from) {
    while (from->programs) {
        Program *program = from->programs;
        from->programs = program->next;
        program->next = rt->programs;
        rt->programs = program;
    }
    rt->lacks_ptx |= from->lacks_ptx;
}

INTERNAL cltune_status build_listed(Decoder *d) {
    cltune_runtime *rt = d->exe->runtime;
    unsigned threads = rt->serial_builds ? 1 : count_cores();
    Builds builds = {NULL, 0, 0, 0, CLTUNE_OK};
    void *items[MAX_THREADS] = {NULL};
    Builder *builders;
    builds.d = d;
    if (rt->kept_programs < 2 * d->program_count) rt->kept_programs = 2 * d->program_count;
    EACH(WireProgram, program, d->programs, d->program_count) {
        const Packing *packing = program->packing.kernel ? &program->packing : NULL;
        program->is_listed = program->is_listed && !program->failure && !has_program(rt, &program->plain, packing);
        builds.count += (unsigned)program->is_listed;
    }
    if (!builds.count) return CLTUNE_OK;
    if (threads > MAX_THREADS) threads = MAX_THREADS;
    if (threads > builds.count) threads = builds.count;
    if (!(builders = malloc(threads * sizeof *builders))) return no_memory(rt);
    for (unsigned i = 0; i < threads; i++) {
        builders[i].builds = &builds;
        builders[i].own = *rt;
        builders[i].own.programs = NULL;
        builders[i].is_caller = !i;
        items[i] = &builders[i];
    }
    run_together(build_some, items, threads);
    for (unsigned i = 0; i < threads; i++) take_over_programs(rt, &builders[i].own);
    free(builders);
    return builds.status == CLTUNE_ERROR_MEMORY ? no_memory(rt) : builds.status;
}
