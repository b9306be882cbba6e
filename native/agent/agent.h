/* What the agent's parts share. Each do_ function answers one kind of request. */
#ifndef CLTUNE_AGENT_PART
#define CLTUNE_AGENT_PART

#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64

#include "runtime/wire.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#ifndef AGENT_VERSION
#define AGENT_VERSION "unknown" /* `cltune agent` makes it a digest of the source */
#endif
#ifndef SILENCE_SECONDS
#define SILENCE_SECONDS 30
#endif
#define MAX_REQUEST (64 << 20)
#define CHUNK (4 << 20)
#define MAX_OBJECTS (1 << 16)
#define MAX_RUNS 4096

/* What the tuner refers to by a number of its own choice: a buffer or an image, a built plan, or a bound plan. */
typedef struct {
    cl_mem memory;
    Bytes file; /* the name of the buffer's copy in the directory */
    Bytes plan;
    cltune_executable *executable;
} Object;

typedef struct {
    cltune_runtime *rt;
    const char *directory;
    Object objects[MAX_OBJECTS];
    int locked_file; /* from a RESTORE that found nothing until its KEEP, else -1 */
    Reader in;
    Bytes out;
} Agent;

/* ---- streams.c ---- */

INTERNAL uint64_t nanoseconds(void);
INTERNAL int read_all(int file, void *data, size_t size);
INTERNAL int write_all(int file, const void *data, size_t size);
INTERNAL int write_escaped(int file, const void *data, size_t size);
/* In place, and returns the new size. `in_pair` carries an ESCAPE at the end of one block over to the next. */
INTERNAL size_t unescape(char *data, size_t size, int *in_pair);

/* ---- fields.c ---- */

INTERNAL void set_number(char *at, uint64_t number);
INTERNAL void put_number(Agent *a, uint64_t number);
/* The answer to a query, as optional bytes. It clears them. */
INTERNAL void put_info(Agent *a, cl_int code, Bytes *info);
/* A handler reads its fields, and calls this before it uses any. */
INTERNAL cltune_status fields(Agent *a);
INTERNAL Object *read_object(Agent *a);
INTERNAL Object *read_unused(Agent *a);
INTERNAL Object *read_memory(Agent *a);
INTERNAL cltune_executable *read_bound(Agent *a);
INTERNAL int append_path(Agent *a, const char *name, Bytes *path);
INTERNAL void release_object(Agent *a, Object *object);

/* ---- buffers.c ---- */

INTERNAL cltune_status do_allocate(Agent *a);
INTERNAL cltune_status do_part(Agent *a);
INTERNAL cltune_status do_image(Agent *a);
INTERNAL cltune_status do_transfer(Agent *a);
/* The data of WRITE and READ is one byte where all are equal, as guards and cleared outputs are. */
INTERNAL cltune_status do_write(Agent *a);
INTERNAL cltune_status do_read(Agent *a);
INTERNAL cltune_status do_copy(Agent *a);
/* Fills a region from the file that an agent has kept under this name. If there is none, the other agents wait for
 * this one's KEEP, so that an array crosses the link once. A whole file has one byte more than its array. */
INTERNAL cltune_status do_restore(Agent *a);
/* A full disk only means that the array is sent again. The last byte follows an fsync, as the device may go down. */
INTERNAL cltune_status do_keep(Agent *a);

/* ---- running.c ---- */

INTERNAL cltune_status do_build(Agent *a);
/* Of each launch of a built plan. */
INTERNAL cltune_status do_binaries(Agent *a);
INTERNAL cltune_status do_signature(Agent *a);
INTERNAL cltune_status do_bind(Agent *a);
INTERNAL cltune_status do_run(Agent *a);
INTERNAL cltune_status do_time(Agent *a);

/* ---- requests.c ---- */

/* The child's loop. Returns why it cannot go on. */
INTERNAL const char *serve(int input, int output, const char *directory, int escaped);

#endif
