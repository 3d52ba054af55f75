/* micro-engine: runs a compiled model.
 *
 * The caller owns all memory. The library has no heap, no mutable globals and no recursion, so
 * engines with arenas of their own can run at once, from any thread. One engine is not reentrant.
 */
#ifndef MICRO_ENGINE_H
#define MICRO_ENGINE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Either of these would build, and then compute wrong results. */
#if INT_MAX < 0x7FFFFFFF
#error "micro-engine needs an int of at least 32 bits, and this compiler's has 16"
#endif
#if (defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) || defined(__ARM_BIG_ENDIAN)
#error "micro-engine needs a little-endian chip"
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Generated code builds only against the runtime version that it was written for. */
#define ME_RUNTIME_VERSION 1
/* Private. Within a version, a runtime also serves the generated code of earlier revisions. */
#define ME_RUNTIME_REVISION_ 2

#define ME_MAX_INPUTS 16
#define ME_MAX_RANK 8

/* Byte alignment of an arena, a state buffer and an image. ME_ALIGNED declares such an array. */
#define ME_ALIGNMENT 8
#if defined(__GNUC__)
#define ME_ALIGNED __attribute__((aligned(8)))
#elif defined(_MSC_VER)
#define ME_ALIGNED __declspec(align(8))
#elif defined(__IAR_SYSTEMS_ICC__)
#define ME_ALIGNED _Pragma("data_alignment=8")
#elif defined(__cplusplus)
#define ME_ALIGNED alignas(8)
#else
#define ME_ALIGNED _Alignas(8)
#endif

/* A build may define ME_IMAGE_SECTION, ME_KERNEL_SECTION, ME_ARENA_SECTION and ME_FAST_ARENA_SECTION
 * as the names of linker sections, without quotes. ME_ARENA and ME_FAST_ARENA declare an array that
 * is aligned and in their section. */
#define ME_QUOTE_(text) #text
#define ME_IN_SECTION_(name) __attribute__((section(ME_QUOTE_(name))))
#ifdef ME_ARENA_SECTION
#define ME_ARENA ME_ALIGNED ME_IN_SECTION_(ME_ARENA_SECTION)
#else
#define ME_ARENA ME_ALIGNED
#endif
#ifdef ME_FAST_ARENA_SECTION
#define ME_FAST_ARENA ME_ALIGNED ME_IN_SECTION_(ME_FAST_ARENA_SECTION)
#else
#define ME_FAST_ARENA ME_ALIGNED
#endif

typedef enum me_status {
    ME_OK = 0,
    ME_ERROR_NULL_ARGUMENT = 1,
    ME_ERROR_NOT_INITIALIZED = 2,

    ME_ERROR_IMAGE_MAGIC = 10,
    ME_ERROR_IMAGE_VERSION = 11,
    ME_ERROR_IMAGE_TRUNCATED = 12,
    ME_ERROR_IMAGE_MISALIGNED = 13,
    ME_ERROR_IMAGE_CRC = 14,
    ME_ERROR_IMAGE_STRUCTURE = 15,
    ME_ERROR_KERNEL_MISSING = 16,

    ME_ERROR_ARENA_TOO_SMALL = 20,
    ME_ERROR_ARENA_MISALIGNED = 21,
    ME_ERROR_STATE_TOO_SMALL = 22,
    ME_ERROR_STATE_MISALIGNED = 23,
    ME_ERROR_STATE_IN_ARENA = 24,
    ME_ERROR_ARENAS_OVERLAP = 25,

    ME_ERROR_INDEX = 30,
    ME_ERROR_TYPE = 31,
    ME_ERROR_INPUT_DIMS = 32,
    ME_ERROR_INPUT_MISALIGNED = 33,
    ME_ERROR_INPUT_IN_ARENA = 34,
    ME_ERROR_INPUT_MISSING = 35,
    ME_ERROR_INPUT_HAS_NO_SLOT = 36,

    ME_ERROR_RUN_IN_PROGRESS = 40,
    ME_ERROR_NOT_RUN = 41,
    ME_ERROR_OUTPUT_OVERWRITTEN = 42,
    ME_ERROR_OUTPUT_NOT_KEPT = 43,
    ME_ERROR_DATA_OUT_OF_RANGE = 44,

    ME_ERROR_SELF_TEST_FAILED = 50,
    ME_ERROR_SELF_TEST_OTHER_IMAGE = 51
} me_status;

typedef enum me_type {
    ME_TYPE_FLOAT32 = 1,
    ME_TYPE_INT8 = 2,
    ME_TYPE_UINT8 = 3,
    ME_TYPE_INT16 = 4,
    ME_TYPE_INT32 = 5,
    ME_TYPE_INT64 = 6,
    ME_TYPE_BOOL = 7,    /* one byte, 0 or 1 */
    ME_TYPE_FLOAT16 = 8, /* IEEE 754 binary16, as its bits in a uint16_t */
    ME_TYPE_FLOAT64 = 9
} me_type;

/* An input or an output of the model. The pointers lead into the image. */
typedef struct me_tensor_info {
    const char *name; /* UTF-8 */
    const int32_t *dims;
    uint32_t rank;
    uint32_t bytes;
    uint32_t type;      /* an me_type */
    float scale;        /* real = scale * (stored - zero_point); 0 if not quantised */
    int32_t zero_point;
} me_tensor_info;

struct me_kernel;

/* What an engine runs, and where. NAME_config() of a compiled model fills it in. */
typedef struct me_config {
    const void *image; /* read in place and never written; must outlive the engine */
    size_t image_bytes;
    void *arena; /* holds nothing that the next run needs, so models can take turns in it */
    size_t arena_bytes;
    void *state; /* lasts from run to run; NULL for a model without state */
    size_t state_bytes;

    /* Private: leave these as NAME_config() set them. */
    const void *linked_image;
    const struct me_kernel *kernels;
    uint32_t kernel_count;
} me_config;

/* All members are private. */
typedef struct me_engine {
    const uint8_t *image;
    const struct me_kernel *kernels;
    uint8_t *arena;
    uint8_t *fast_arena;
    uint32_t fast_arena_bytes; /* offsets below this are in `fast_arena`, and the rest in `arena` */
    uint8_t *state;
    const void *inputs[ME_MAX_INPUTS];
    uint32_t position;
    uint16_t kernel_count;
    uint8_t phase;
    bool has_linked_order; /* each of the image's kernels has the same index in `kernels` */
} me_engine;

/* Prepares `engine` and gives any state its first value. An image other than the one linked into
 * the firmware has to pass me_verify_image. After a failure the engine is not initialised. */
me_status me_init(me_engine *engine, const me_config *config);

/* me_init for an arena in two buffers. `fast_arena` takes the part that --fast-ram has set apart,
 * and the configuration's arena only the rest. A buffer whose part is empty may be NULL. */
me_status me_init_split(me_engine *engine, const me_config *config, void *fast_arena,
                        size_t fast_arena_bytes);

/* Makes `data` input `index` of this and all later runs. It is read in place during each run,
 * never written and never read past its end. It must be 4-byte aligned (8 for 64 bits) and lie
 * outside the arena. `dims` has the input's rank and is checked against it, or is NULL. */
me_status me_register_input_data(me_engine *engine, uint32_t index, const void *data,
                                 const int32_t *dims);

/* Gives the arena's own slot for input `index`, to be filled before the next run. That run
 * consumes it, so call this before each one. It invalidates the previous run's outputs.
 * A model may be compiled without a slot for an input, which then has to be registered. */
me_status me_get_input_buffer(me_engine *engine, uint32_t index, void **buffer);

/* Runs the model once, or finishes a run that me_step began. */
me_status me_run(me_engine *engine);

/* Makes one kernel call, beginning a run if none is under way. Sets `*done` after the last. */
me_status me_step(me_engine *engine, bool *done);

/* Gives output `index` of the last run, valid until the arena is used again.
 * `dims` and `rank` may be NULL. */
me_status me_get_output_data(const me_engine *engine, uint32_t index, const void **data,
                             const int32_t **dims, uint32_t *rank);

/* Gives output `index` of node `op` of the source model, after a run or between its steps.
 * Returns an error if that output has been overwritten, or is never stored whole. */
me_status me_get_op_output_data(const me_engine *engine, uint32_t op, uint32_t index,
                                const void **data, const int32_t **dims, uint32_t *rank);

me_status me_get_input_info(const me_engine *engine, uint32_t index, me_tensor_info *info);
me_status me_get_output_info(const me_engine *engine, uint32_t index, me_tensor_info *info);

/* Gives the state its first value again and abandons a run under way. Leaves the arena alone. */
me_status me_reset_state(me_engine *engine);

/* Checks the header, the CRC and every offset that the runtime follows.
 * This detects damage; it does not authenticate. */
me_status me_verify_image(const void *image, size_t bytes);

/* Convert `count` elements between real values and a quantised int8, uint8 or int16 tensor.
 * me_quantize rounds halves away from zero, saturates, and stores NaN as the zero point. */
me_status me_quantize(const me_tensor_info *info, const float *real, void *stored, size_t count);
me_status me_dequantize(const me_tensor_info *info, const void *stored, float *real, size_t count);

/* A sentence for a log. Never NULL. */
const char *me_status_string(me_status status);

#ifdef __cplusplus
}
#endif

#endif
