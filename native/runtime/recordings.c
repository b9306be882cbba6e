/* Replaying the stretches of a plan in which no argument changes, as in tuner/device/recordings.py. */
#include "runtime/executable.h"

/* An operator's plan has fewer steps, so a trial times the launches that a program makes. */
#define SHORTEST_PLAN 8
#define SHORTEST_STRETCH 3

static int is_steady(const cltune_executable *exe, const Step *step) {
    for (const cltune_arg *arg = step->args; arg < step->args + step->plan.arg_count; arg++) {
        if (arg->kind >= CLTUNE_ARG_VALUE) return 0;
        if (arg->kind == CLTUNE_ARG_MEMORY && is_copied_alias(exe, &exe->memory[arg->bits])) return 0;
    }
    return step->plan.kind == CLTUNE_LAUNCH && !step->memory_changes && !is_empty(step);
}

/* A recording holds no reference to its kernels' memory, which must outlast its runs. */
static void hold_memory(cltune_executable *exe, Step *step) {
    for (const cltune_arg *arg = step->args; arg < step->args + step->plan.arg_count; arg++) {
        if (arg->kind != CLTUNE_ARG_MEMORY || exe->held[arg->bits]) continue;
        exe->runtime->cl.RetainMemObject(exe->held[arg->bits] = exe->handles[arg->bits]);
    }
    step->is_recorded = 1;
}

/* The first step and the last are in no stretch, as they take a run's waits and give its events. */
static void record_stretches(cltune_executable *exe) {
    cltune_runtime *rt = exe->runtime;
    Step **last = exe->run.items + exe->run.count - 1;
    unsigned count;
    exe->recordings = RECORDINGS_MADE;
    if (!can_record(rt) || (!exe->held && !(exe->held = keep(exe, exe->memory_room, sizeof *exe->held)))) return;
    for (Step **first = exe->run.items + 1; first < last; first += count ? count : 1) {
        for (count = 0; first + count < last && count < rt->recorder.longest && is_steady(exe, first[count]);) count++;
        if (count < SHORTEST_STRETCH) continue;
        if (!((*first)->recording = record(rt, first, count))) return;
        (*first)->recorded_count = count;
        for (unsigned i = 0; i < count; i++) hold_memory(exe, first[i]);
    }
}

INTERNAL void drop_recordings(cltune_executable *exe) {
    cltune_runtime *rt = exe->runtime;
    EACH_STEP(step, exe) {
        if (step->recording) rt->recorder.release(step->recording);
        step->recording = NULL;
        step->is_recorded = 0;
    }
    for (unsigned i = exe->memory_count; exe->held && i-- > 0; exe->held[i] = NULL) {
        if (exe->held[i]) rt->cl.ReleaseMemObject(exe->held[i]);
    }
    if (exe->last_replay) rt->cl.ReleaseEvent(exe->last_replay);
    exe->last_replay = NULL;
    exe->recordings = RECORDINGS_DUE;
}

INTERNAL void note_new_memory(cltune_executable *exe, Step *step) {
    if (exe->recordings != RECORDINGS_NOT_RUN) step->memory_changes = 1;
    if (step->is_recorded) exe->recordings = RECORDINGS_STALE;
}

INTERNAL void note_new_sizes(cltune_executable *exe) {
    if (exe->held && exe->recordings == RECORDINGS_MADE) exe->recordings = RECORDINGS_STALE;
    exe->was_resized = 1;
}

/* Stale ones are dropped once their runs have ended. To wait for that could hang a queue that its owner holds back. */
INTERNAL void retire_recordings(cltune_executable *exe) {
    cltune_runtime *rt = exe->runtime;
    cl_int state = 1;
    if (exe->recordings != RECORDINGS_STALE) return;
    if (!exe->last_replay && rt->cl.EnqueueBarrierWithWaitList(rt->queue, 0, NULL, &exe->last_replay)) return;
    rt->cl.GetEventInfo(exe->last_replay, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    if (state <= CL_COMPLETE) drop_recordings(exe);
}

INTERNAL void record_when_due(cltune_executable *exe) {
    const int was_resized = exe->was_resized;
    exe->was_resized = 0;
    if (exe->run.count < SHORTEST_PLAN) return;
    if (exe->recordings == RECORDINGS_DUE && !was_resized) record_stretches(exe);
    if (exe->recordings == RECORDINGS_NOT_RUN) exe->recordings = RECORDINGS_DUE;
}
