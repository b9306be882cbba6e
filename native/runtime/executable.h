/* Executables: plans with their kernels and their memory. */
#ifndef CLTUNE_EXECUTABLE_PART
#define CLTUNE_EXECUTABLE_PART

#include "runtime/programs.h"

typedef struct Block {
    struct Block *next;
    union { uint64_t number; void *pointer; } data[];
} Block;

/* A program of the wire format. */
typedef struct {
    cltune_program plain;
    Packing packing; /* without a kernel if it is not packed */
    /* While a model is loaded: */
    Bytes binary;         /* the bundle's for this very driver, or empty */
    int is_listed;        /* to be built */
    const char *failure;  /* NULL, or why it does not build */
    const struct Step *launched; /* its latest launch that the driver took */
} WireProgram;

typedef struct Step {
    cltune_step plan;
    cltune_arg *args;     /* its own, in which values and sizes are replaced */
    WireProgram *program; /* NULL for a transfer, and in a header's plan */
    cl_kernel kernel;
    const Packing *packing; /* NULL where the kernel takes its arguments one by one */
    char *numbers;          /* room for that struct */
    int has_values, arguments_set;
    int prepares;        /* it belongs to the preparation */
    int state_is_set_up; /* by this step of the preparation, which so does not run again */
    int runs_once;       /* it prepares a model's weights, which are dropped afterwards */
    int is_spent;        /* another part's step does that for it */
    unsigned due;        /* when it can run, as weights.c counts time */
    int memory_changes;  /* it was given other memory after a run, so it is not recorded */
    int is_recorded;
    void *recording; /* NULL, or one of `recorded_count` launches from this one on */
    unsigned recorded_count;
} Step;

typedef struct {
    Step **items;
    unsigned count;
} Steps;

/* What `constant` holds for scratch, as ScratchKind of tuner/plan/plan.py. Headers declare no state. */
enum { TEMPORARY, PREPARED, STATE, SCRATCH_KINDS };

/* A number of a plan that depends on the model's dimensions. */
typedef struct {
    unsigned instruction;
    Step *step;      /* whose number it is; NULL for an image's */
    unsigned image;
    cltune_arg *arg; /* NULL, or the argument that it is, or is the size of */
    size_t *size;    /* where it lies; NULL for a scalar */
    cltune_dtype dtype;
} Patch;

typedef struct {
    unsigned memory;
    uint64_t bytes;
} Declaration;

/* One plan. A model's executable has some for each of its layers, over the same memory, and any other has one. */
typedef struct Part {
    struct Part *next;
    Step *steps; /* the preparation comes first */
    Declaration *declarations;
    Patch *patches;
    unsigned step_count, preparation_count, declaration_count, patch_count;
} Part;

/* Few need these, so they are looked up when one does. */
typedef void *(*MapBuffer)(cl_command_queue, cl_mem, cl_uint, uint64_t, size_t, size_t, EVENTS, cl_int *);
typedef cl_int (*UnmapBuffer)(cl_command_queue, cl_mem, void *, EVENTS);

#define EACH(type, item, items, count) for (type *item = (items); item && item < (items) + (count); item++)
#define EACH_STEP(step, exe) \
    for (const Part *owner = (exe)->parts; owner; owner = owner->next) EACH(Step, step, owner->steps, owner->step_count)

/* Of a value that has no default, until it is set. */
#define ARG_MISSING_VALUE ((cltune_arg_kind)(CLTUNE_ARG_VALUE + 1))

typedef struct Model Model;

struct cltune_executable {
    cltune_runtime *runtime;
    cltune_executable *next;
    Block *blocks; /* all the host memory that it has */
    cltune_memory *memory;
    cl_mem *handles; /* for each of `memory` */
    unsigned memory_count, memory_room;
    Part *parts;
    Steps preparation, run; /* those of the parts' steps that serve the present sizes */
    int prepared;
    enum { RECORDINGS_NOT_RUN, RECORDINGS_DUE, RECORDINGS_MADE, RECORDINGS_STALE } recordings;
    int was_resized;      /* since its latest run */
    cl_mem pinned;        /* NULL, or the host's memory that a language model's answers are read into */
    void *mapped;
    UnmapBuffer unmap;
    cl_mem *held;         /* NULL, or for each of `memory` the handle that recordings use */
    cl_event last_replay; /* it follows all runs of stale recordings */
    Model *model;         /* NULL unless it is one */
};

/* ---- plans.c ---- */

/* Zeroed memory that lasts as long as the executable. */
INTERNAL void *keep(cltune_executable *exe, size_t count, size_t size);
INTERNAL const char *keep_text(cltune_executable *exe, const char *text);
INTERNAL cltune_status new_executable(cltune_runtime *rt, cltune_executable **exe);
INTERNAL cltune_status release_on_failure(cltune_executable **exe, cltune_status status);
INTERNAL int is_wide(const cltune_arg *arg);
/* Gives the argument a copy of its name that is followed by room for its bytes. */
INTERNAL int make_room(cltune_executable *exe, cltune_arg *arg);
INTERNAL char *bytes_of(const cltune_arg *arg);
/* A new part of the executable, without steps. NULL for lack of memory. */
INTERNAL Part *add_part(cltune_executable *exe);
INTERNAL void release_kernel(cltune_runtime *rt, Step *step);
INTERNAL cltune_status create_kernels(cltune_executable *exe, Part *part);
/* Gives `preparation` and `run` room for so many steps each. */
INTERNAL cltune_status make_lists(cltune_executable *exe, size_t count);
INTERNAL void list_steps(cltune_executable *exe, Part *part);
/* Those three, for an executable of one plan. */
INTERNAL cltune_status use_only_part(cltune_executable *exe);

/* ---- memory.c ---- */

INTERNAL int step_uses(const cltune_executable *exe, const Step *step, unsigned index);
/* Only the handle. Whoever calls it knows that no kernel still has that as an argument. */
INTERNAL void release_memory(cltune_executable *exe, unsigned index);
/* Takes over a reference. The images that alias the old buffer go with it. */
INTERNAL void replace_handle(cltune_executable *exe, unsigned index, cl_mem handle);
INTERNAL cltune_status find_buffer(cltune_executable *exe, const char *name, unsigned *index);
INTERNAL cltune_status create_buffer(cltune_runtime *rt, uint64_t size, cl_mem *buffer);
INTERNAL cltune_status create_image(cltune_runtime *rt, const cltune_memory *image, cl_uint order, cl_mem aliased,
                                    cl_mem *created);
/* An image that is meant to alias a sub-buffer is a copy: older Mali drivers refuse it, and PowerVR's get it wrong. */
INTERNAL int is_copied_alias(const cltune_executable *exe, const cltune_memory *image);
/* Creates scratch, an image, or a tensor of known size, unless it is there. */
INTERNAL cltune_status require_memory(cltune_executable *exe, unsigned index);
INTERNAL cltune_status fill_with_zeros(cltune_executable *exe, unsigned index);
INTERNAL cltune_status read_at(cltune_executable *exe, unsigned index, cl_uint waits, size_t at, void *data,
                               size_t size);

/* ---- recorders.c ---- */

INTERNAL int can_record(cltune_runtime *rt);
/* With the arguments that their kernels have now. NULL where the driver refuses. */
INTERNAL void *record(cltune_runtime *rt, Step *const *steps, unsigned count);
/* False where it has enqueued nothing. */
INTERNAL int enqueue_recording(cltune_runtime *rt, void *recording);

/* ---- recordings.c ---- */

/* None may be running. */
INTERNAL void drop_recordings(cltune_executable *exe);
INTERNAL void note_new_memory(cltune_executable *exe, Step *step);
INTERNAL void note_new_sizes(cltune_executable *exe);
/* Before a run. */
INTERNAL void retire_recordings(cltune_executable *exe);
/* After a run. The second at one size shows which launches keep their memory. */
INTERNAL void record_when_due(cltune_executable *exe);

/* ---- steps.c ---- */

INTERNAL int has_value(const cltune_executable *exe, const char *name);
/* Passes on a number that has changed, or leaves that to `make_ready`. */
INTERNAL void update_argument(cltune_executable *exe, Step *step, const cltune_arg *arg);
/* `after` and `done` may be NULL. */
INTERNAL cltune_status transfer(cltune_runtime *rt, const cltune_memory *image, cl_mem pixels, cl_mem buffer,
                                int to_buffer, const cl_event *after, cl_event *done);
/* Allocates what the step uses, and sets its arguments. */
INTERNAL cltune_status make_ready(cltune_executable *exe, Step *step);
/* A launch without work-items, which OpenCL 1.2 refuses. */
INTERNAL int is_empty(const Step *step);
INTERNAL cltune_status enqueue(cltune_executable *exe, Step *step, const cl_event *after, cl_event *done);
INTERNAL int names_state(const cltune_executable *exe, const Step *step);
/* One run. Its first step waits for `after` and gives `first`, and its last gives `last`, unless that step has given
 * `first`. All three may be NULL. */
INTERNAL cltune_status enqueue_steps(cltune_executable *exe, const cl_event *after, cl_event *first, cl_event *last);
/* So that a missing tensor or value is reported before any step has run. */
INTERNAL cltune_status make_all_ready(cltune_executable *exe);
/* Of the present steps. */
INTERNAL cltune_status enqueue_run(cltune_executable *exe);

#endif
