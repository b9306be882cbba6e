/* Models: what a bundle's executable has beside its plans. docs/internals/wire-format.md describes the file. */
#ifndef CLTUNE_MODEL_PART
#define CLTUNE_MODEL_PART

#include "runtime/wire.h"

#define MODEL_VERSION 2
#define MODEL_CHUNK (1 << 20)
#define MAX_RANK 64

/* The progress at which each stage of loading ends. The weights take the rest. */
#define BUILT 0.7
#define TRIED 0.85

typedef struct {
    size_t (*next)(void *source, void *data, size_t size);
    void *source;
    char *chunk; /* MODEL_CHUNK bytes */
    uint64_t version;
} ModelFile;

typedef struct {
    unsigned buffer;
    uint64_t bytes, crc;
} Weights;

/* One of the bundle's plans. It is decoded when it is first wanted. */
typedef struct {
    Reader bytes;
    Part *part;
    unsigned layer; /* the number of the only one that it serves, from 1 */
    int was_tried, is_taken;
    const char *failure; /* NULL, or why the driver refused it */
    uint64_t private_bytes;
} StoredPlan;

/* A plan, and the sizes for which it is right. */
typedef struct {
    Reader conditions;
    size_t *example; /* a small one of those */
    StoredPlan *plan;
} Case;

/* One config of a layer. Its cases serve all the sizes of the variant. */
typedef struct {
    Case *cases;
    unsigned case_count;
    unsigned rivals; /* so many of the next choices may take its place if it spills */
    int is_possible; /* the device has all that it needs */
} Choice;

/* A step of the model, with its configs in the order in which they are tried. */
typedef struct Layer {
    const char *name;
    unsigned first, length;  /* of a run: the layers whose launches are its phases */
    struct Layer *in_run;    /* NULL, or the run that was taken in its place */
    Choice *choices, *taken;
    unsigned choice_count, next, end; /* those from `next` up to `end` are still to be tried */
    uint64_t first_spilled, spilled;  /* bytes, of the first that ran and of the one that is taken */
    const char *failure;              /* the first */
    const Part *present;              /* for the sizes that were applied last */
} Layer;

/* The model, or a stage of it, for those sizes that meet some conditions. */
typedef struct {
    unsigned stage;
    Reader ending; /* what the host reads after it, unless it is the last */
    Reader conditions, output_shapes;
    Reader traces; /* it is empty without float16 */
    int changes_state; /* so a run cannot be repeated */
    const char **complaints; /* for each of the first words of the status buffer */
    Layer *layers; /* and after them its runs, which it can do without */
    unsigned complaint_count, layer_count, run_count;
} Variant;

/* An input or an output. */
typedef struct {
    cltune_tensor *tensor;
    unsigned buffer;
    size_t shape[MAX_RANK];
    const char *dims[MAX_RANK];
    size_t written; /* bytes: by cltune_write if `was_written`, or of an output by the latest run */
    cl_mem held;    /* an output's buffer, during a replay */
    /* Of an input: */
    Reader stored_shape;
    int is_sized, is_callers; /* its shape changes; its buffer is the caller's, which may change unseen */
    char *found;              /* of a fixed one that is the caller's: what it held at the latest run */
    int was_written, is_fetched;
} Port;

typedef struct {
    Reader spans; /* its ranges */
    int is_set;
} Dim;

typedef struct Language Language;

struct Model {
    cltune_model shown;
    Language *language; /* NULL unless it is a language model */
    Decoder d;
    Port *inputs, *outputs;
    Dim *dims;
    size_t *sizes; /* for each of those */
    StoredPlan *plans;
    Variant *variants;
    unsigned plan_count, variant_count;
    unsigned dim_count; /* with those that depend on data, which follow those that are shown */
    unsigned stage, last_stage;
    int has_failed; /* the latest run did not reach the last stage */
    int is_own_device, has_binaries;
    const Variant *variant; /* for the present sizes, or NULL */
    int is_applied;         /* the steps have those sizes */
    /* tuner/graph/status.py describes the status buffer. */
    unsigned char *status; /* the host's copy, or NULL where there is none */
    size_t status_bytes;
    unsigned status_buffer;
    uint32_t run;
    uint32_t seed, draws; /* of the random operators, and the runs since that was set */
    const Variant *ran;
    int status_fetched, status_passed, reported; /* of the latest run */
};

/* ---- model_file.c ---- */

INTERNAL cltune_status damaged_model(cltune_runtime *rt, const char *fault);
/* Reads the next `left` bytes into the chunk, or as many as fit. */
INTERNAL cltune_status read_chunk(cltune_runtime *rt, ModelFile *file, uint64_t left, size_t *size);
/* Appends the next bytes, or with `to` NULL only checks them. `fault` is for a wrong checksum. */
INTERNAL cltune_status read_checked(cltune_runtime *rt, ModelFile *file, uint64_t size, uint64_t crc, Bytes *to,
                                    const char *fault);
/* Sets the file's version, and gives a reader of a description that lasts as long as the executable. */
INTERNAL cltune_status read_description(cltune_executable *exe, ModelFile *file, Reader *in);

/* ---- building.c ---- */

/* Builds the programs that are listed, several at once, so that `get_program` has them. Each gets its `failure`. */
INTERNAL cltune_status build_listed(Decoder *d);

/* ---- targets.c ---- */

/* Takes the variants of the device that is most like this one, and its binaries if they are this very driver's. */
INTERNAL cltune_status read_targets(Model *model, ModelFile *file);

/* ---- fallbacks.c ---- */

/* Decodes it, unless that was done. */
INTERNAL cltune_status require_part(Model *model, StoredPlan *plan);
/* All its steps, with the memory that it declares, which must have no buffer yet. */
INTERNAL cltune_status enqueue_part(cltune_executable *exe, const Part *part);
/* Gives each layer the first of its choices that runs here, and the memory the sizes that those need. */
INTERNAL cltune_status take_choices(Model *model);

/* ---- weights.c ---- */

/* Uploads the rest of the file, and runs the steps that prepare it. */
INTERNAL cltune_status load_weights(cltune_executable *exe, ModelFile *file, const Weights *weights, unsigned count);

/* ---- sizes.c ---- */

/* Whether the conditions that come next hold for the sizes that were evaluated last. */
INTERNAL int decode_holds(Decoder *d);
/* Gives the part's steps and images those sizes. */
INTERNAL cltune_status apply_patches(Model *model, const Part *part);
INTERNAL int allows(const Model *model, unsigned dim, size_t size);
/* Finds the variant of `stage` for `sizes`, and the shapes of the inputs and outputs. */
INTERNAL cltune_status use_sizes(Model *model);
/* Before a run. */
INTERNAL cltune_status apply_sizes(Model *model);
/* For a sized input that has got other than its present bytes. */
INTERNAL cltune_status wrong_input_size(Model *model, const Port *input, size_t size);

/* ---- models.c ---- */

/* The inputs, and then the outputs. */
INTERNAL void decode_ports(Model *model, void (*decode_one)(Decoder *, Port *));

/* ---- first_format.c ---- */

INTERNAL cltune_status read_first_format(Model *model, ModelFile *file);

/* ---- overflows.c ---- */

INTERNAL int all_finite(const unsigned char *data, size_t size, cltune_dtype dtype);
/* For a run that has set the status buffer's word for overflows. */
INTERNAL cltune_status judge_overflow(Model *model);
/* For an output that is not finite. */
INTERNAL cltune_status judge_output(Model *model, unsigned index);

/* ---- checks.c ---- */

INTERNAL void note_new_buffer(cltune_executable *exe, unsigned index, int is_callers);
/* Before the data is written. */
INTERNAL cltune_status check_input(cltune_executable *exe, unsigned index, const void *data, size_t size);
/* It runs all stages but the last, and begins that. */
INTERNAL cltune_status begin_run(cltune_executable *exe);
INTERNAL cltune_status begin_stage(Model *model);
/* Waits, and gives the error that the status buffer shows. */
INTERNAL cltune_status read_after_run(Model *model, unsigned index, void *data, size_t size);
INTERNAL cltune_status read_output(cltune_executable *exe, unsigned index, void *data, size_t size);

/* ---- language.c ---- */

INTERNAL void decode_language(Model *model);
/* Before anything is built, and once all is loaded. */
INTERNAL cltune_status require_room(Model *model, const Weights *weights, unsigned count);
INTERNAL cltune_status start_language(Model *model);
/* Any other run would write into a language model's cache. */
INTERNAL cltune_status require_own_run(const Model *model);

/* ---- stages.c ---- */

/* Leaves the model with the variant of its last stage. */
INTERNAL cltune_status run_early_stages(Model *model);
/* For a model in stages, whose outputs are empty until it has run. */
INTERNAL cltune_status find_output_ranks(Model *model);

#endif
