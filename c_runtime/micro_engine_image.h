/* The bytes of a model image. Private to the runtime.
 *
 * This is the format's only definition: the compiler reads its layout from this file.
 * Fields are little-endian. A field marked "at" is an offset from the image's first byte.
 */
#ifndef MICRO_ENGINE_IMAGE_H
#define MICRO_ENGINE_IMAGE_H

#include "micro_engine.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ME_IMAGE_MAGIC 0x474E454Du /* "MENG" */
#define ME_IMAGE_VERSION 1u

#define ME_MAGIC_DESCRIPTION 0x43534544u /* "DESC" */
#define ME_MAGIC_OP_CONTEXTS 0x5843504Fu /* "OPCX" */
#define ME_MAGIC_INPUT_OPS 0x504F4E49u /* "INOP" */
#define ME_MAGIC_OUTPUT_INFOS 0x4954554Fu /* "OUTI" */
#define ME_MAGIC_KERNEL_INFOS 0x4E52454Bu /* "KERN" */
#define ME_MAGIC_SCHEDULE 0x44484353u /* "SCHD" */
#define ME_MAGIC_CONSTANTS 0x54534E43u /* "CNST" */
#define ME_MAGIC_DEBUG 0x47554244u /* "DBUG" */

#define ME_NO_NODE 0xFFFFFFFFu
#define ME_NO_KERNEL 0xFFFFu
#define ME_NO_SLOT 0xFFFFFFFFu
#define ME_NEVER 0xFFFFFFFFu

typedef enum me_section_id {
    ME_SECTION_DESCRIPTION,  /* one me_description */
    ME_SECTION_OP_CONTEXTS,  /* an me_op_context for each step */
    ME_SECTION_INPUT_OPS,    /* an me_input_ops for each model input */
    ME_SECTION_OUTPUT_INFOS, /* an me_output_info for each model output */
    ME_SECTION_KERNEL_INFOS, /* an me_kernel_info for each kernel needed */
    ME_SECTION_SCHEDULE,     /* me_instructions */
    ME_SECTION_CONSTANTS,    /* bytes: weights, other constants and kernel parameters */
    ME_SECTION_DEBUG,        /* an me_debug_info for each step; may be absent */
    ME_SECTION_COUNT
} me_section_id;

typedef struct me_image_header {
    uint32_t magic;
    uint32_t version;
    uint32_t bytes;
    uint32_t crc;                        /* CRC-32 of all that follows this field */
    uint32_t sections[ME_SECTION_COUNT]; /* at: each me_section; 0 if absent */
} me_image_header;

/* Followed by `count` records, and then by the lists that those point to. */
typedef struct me_section {
    uint32_t magic;
    uint32_t bytes; /* with this header */
    uint32_t count;
    uint32_t reserved;
} me_section;

typedef struct me_description {
    uint32_t name;   /* at: a string */
    uint32_t target; /* at: a string */
    uint32_t arena_bytes;
    uint32_t state_bytes;
    uint32_t input_count;
    uint32_t output_count;
    uint32_t ports; /* at: an me_port for each input, then for each output */
    uint32_t node_count;
    uint32_t nodes; /* at: a uint8_t for each source node, its number of outputs */
    uint32_t main;  /* schedule positions: [0, main) is the init stage, */
    uint32_t last;  /* [main, last) the main stage, and the rest writes state back */
    uint32_t fast_arena_bytes; /* the arena's first part, or 0; nothing lies across its end */
} me_description;

typedef struct me_port {
    uint32_t name; /* at: a string */
    uint32_t dims; /* at: `rank` of int32_t */
    uint32_t bytes;
    uint32_t slot; /* of an input, its offset in the arena, or ME_NO_SLOT */
    float scale;
    int32_t zero_point;
    uint16_t type; /* an me_type */
    uint16_t rank;
} me_port;

typedef struct me_op_context {
    uint32_t node;       /* the source node, or ME_NO_NODE */
    uint16_t kernel;     /* index of a kernel info; ME_NO_KERNEL for a view or a jump's test */
    uint16_t reserved;
    uint16_t input_count;
    uint16_t output_count;
    uint32_t inputs;     /* at: me_op_inputs */
    uint32_t outputs;    /* at: me_op_outputs */
    uint32_t parameters; /* at: a struct that the kernel defines */
    uint32_t scratch;    /* offset in the arena */
    uint32_t scratch_bytes;
} me_op_context;

typedef enum me_source {
    ME_SOURCE_OP,       /* output `output` of op `index` */
    ME_SOURCE_INPUT,    /* model input `index` */
    ME_SOURCE_CONSTANT, /* the image */
    ME_SOURCE_STATE     /* the state buffer */
} me_source;

typedef struct me_op_input {
    uint8_t source; /* an me_source */
    uint8_t output;
    uint16_t index;
    uint32_t offset; /* in bytes, from the start of the source; in a ring, from its head */
} me_op_input;

typedef enum me_region {
    ME_REGION_ARENA,
    ME_REGION_STATE,
    /* The new rows of a sliding state. `offset` and `bytes` are those of its ring, in the state
     * buffer. The ring is followed by a uint32_t, its head: the offset in it of those rows. */
    ME_REGION_RING
} me_region;

typedef struct me_op_output {
    uint32_t offset;      /* in its region */
    uint32_t bytes;       /* fewer than the tensor's if this is a ring buffer */
    uint32_t dims;        /* at: `rank` of int32_t */
    uint32_t node;        /* it is output `port` of this source node; ME_NO_NODE if of none */
    uint32_t ready;       /* it can be read once the run has reached this schedule position, */
    uint32_t overwritten; /* until the instruction at this one has run; or ME_NEVER */
    uint8_t port;
    uint8_t region; /* an me_region */
    uint8_t type;   /* an me_type */
    uint8_t rank;
} me_op_output;

typedef struct me_input_ops {
    uint32_t count;
    uint32_t ops; /* at: `count` of uint16_t, the ops that read this input */
} me_input_ops;

typedef struct me_output_info {
    uint16_t op;
    uint16_t output;
} me_output_info;

/* A hash of the kernel's source, which fixes how its parameters and weights are packed. */
typedef struct me_kernel_info {
    uint32_t signature[2];
} me_kernel_info;

typedef enum me_action {
    ME_ACTION_CALL,       /* call the kernel of `op` on `rows` rows, starting at `first` */
    ME_ACTION_JUMP,       /* go on at position `first` */
    ME_ACTION_JUMP_UNLESS /* the same, unless the first byte of input 0 of `op` is set */
} me_action;

typedef struct me_instruction {
    uint16_t action; /* an me_action */
    uint16_t op;
    uint32_t first;
    uint32_t rows;
} me_instruction;

typedef struct me_debug_info {
    uint32_t name;   /* at: a string, the step's name */
    uint32_t kernel; /* at: a string, the kernel's name */
    uint32_t origin_count;
    uint32_t origins; /* at: me_origins, all the source nodes fused into the step */
} me_debug_info;

typedef struct me_origin {
    uint32_t node;
    uint32_t name; /* at: a string */
} me_origin;

/* The cheap checks of me_verify_image: alignment, magic, version and length. */
me_status me_check_image_header(const void *image, size_t bytes);

/* me_init and me_init_split with only those checks on the image. */
me_status me_init_trusted(me_engine *engine, const me_config *config);
me_status me_init_split_trusted(me_engine *engine, const me_config *config, void *fast_arena,
                                size_t fast_arena_bytes);

/* CRC-32, as zlib defines it. */
uint32_t me_crc32_(const void *data, uint32_t bytes);

/* The address of an offset in the arena. */
const void *me_arena_at_(const me_engine *engine, uint32_t offset);

/* For a self-test, which runs on inputs of its own. The first call gives the ME_MAX_INPUTS pointers
 * that are registered. The second registers them again, and leaves no outputs to be read. */
void me_take_inputs_(me_engine *engine, const void **registered);
void me_restore_inputs_(me_engine *engine, const void *const *registered);

/* Accessors. They trust the image: me_verify_image is what checks one. */

static inline const void *me_image_at(const uint8_t *image, uint32_t at) { return image + at; }

static inline const me_section *me_image_section(const uint8_t *image, me_section_id id) {
    const me_image_header *header = (const me_image_header *)me_image_at(image, 0);
    return (const me_section *)me_image_at(image, header->sections[id]);
}

static inline const void *me_image_records(const uint8_t *image, me_section_id id) {
    return me_image_section(image, id) + 1;
}

static inline const me_description *me_image_description(const uint8_t *image) {
    return (const me_description *)me_image_records(image, ME_SECTION_DESCRIPTION);
}

static inline const me_port *me_image_port(const uint8_t *image, uint32_t index) {
    return (const me_port *)me_image_at(image, me_image_description(image)->ports) + index;
}

static inline const me_op_context *me_image_op(const uint8_t *image, uint32_t index) {
    return (const me_op_context *)me_image_records(image, ME_SECTION_OP_CONTEXTS) + index;
}

static inline const me_op_input *me_op_inputs(const uint8_t *image, const me_op_context *op) {
    return (const me_op_input *)me_image_at(image, op->inputs);
}

static inline const me_op_output *me_op_outputs(const uint8_t *image, const me_op_context *op) {
    return (const me_op_output *)me_image_at(image, op->outputs);
}

#ifdef __cplusplus
}
#endif

#endif
