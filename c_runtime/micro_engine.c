/* The engine: binds inputs, walks an image's schedule and hands out results. */
#include "micro_engine_image.h"
#include "micro_engine_kernel.h"

enum phase {
    PHASE_IDLE,    /* the arena holds no results */
    PHASE_RUNNING, /* me_step has begun a run */
    PHASE_DONE     /* the arena holds the results of a whole run */
};

static bool misaligned(const void *address, uintptr_t alignment) {
    return ((uintptr_t)address & (alignment - 1u)) != 0;
}

static bool overlaps(const void *a, uint32_t a_bytes, const void *b, uint32_t b_bytes) {
    return a_bytes != 0 && b_bytes != 0 &&
           ((uintptr_t)a - (uintptr_t)b < b_bytes || (uintptr_t)b - (uintptr_t)a < a_bytes);
}

static me_status check_engine(const me_engine *engine) {
    if (engine == NULL) return ME_ERROR_NULL_ARGUMENT;
    return engine->image == NULL ? ME_ERROR_NOT_INITIALIZED : ME_OK;
}

/* Operands */

static inline uint8_t *arena_at(const me_engine *engine, uint32_t offset) {
    if (offset < engine->fast_arena_bytes) return engine->fast_arena + offset;
    return engine->arena + (offset - engine->fast_arena_bytes);
}

const void *me_arena_at_(const me_engine *engine, uint32_t offset) { return arena_at(engine, offset); }

static bool overlaps_arena(const me_engine *engine, const void *data, uint32_t bytes) {
    const uint32_t arena_bytes = me_image_description(engine->image)->arena_bytes;
    return overlaps(data, bytes, engine->arena, arena_bytes - engine->fast_arena_bytes) ||
           overlaps(data, bytes, engine->fast_arena, engine->fast_arena_bytes);
}

/* The word after a sliding state's ring says where a run writes its new rows: at the ring's head. */
static uint32_t ring_head(const uint8_t *ring, uint32_t bytes) {
    const uint32_t head = *(const uint32_t *)(const void *)(ring + bytes);
    return head < bytes ? head : 0;
}

/* An output, or in a sliding state the rows from `offset` bytes after that output's start. */
static inline me_span output_span(const me_engine *engine, const me_op_output *output,
                                  uint32_t offset) {
    me_span span = {NULL, output->bytes, 0};
    if (output->region == ME_REGION_ARENA) {
        span.data = arena_at(engine, output->offset);
        return span;
    }
    span.data = engine->state + output->offset;
    if (output->region == ME_REGION_RING) {
        const uint32_t head = ring_head(span.data, span.bytes);
        if (offset == 0) { /* the new rows never wrap round, so any kernel can take them */
            span.data += head;
            span.bytes -= head;
        } else {
            span.start = head + offset;
            if (span.start >= span.bytes) span.start -= span.bytes;
        }
    }
    return span;
}

static inline me_span input_span(const me_engine *engine, const me_op_input *input) {
    const uint8_t *image = engine->image;
    me_span span = {(uint8_t *)(uintptr_t)image, UINT32_MAX, 0};
    if (input->source == ME_SOURCE_OP) {
        const me_op_context *producer = me_image_op(image, input->index);
        return output_span(engine, &me_op_outputs(image, producer)[input->output], input->offset);
    }
    if (input->source != ME_SOURCE_CONSTANT) {
        const bool is_state = input->source == ME_SOURCE_STATE;
        span.data = is_state ? engine->state : (uint8_t *)(uintptr_t)engine->inputs[input->index];
    }
    span.data += input->offset;
    return span;
}

me_span me_find_input_(const me_call *call, uint32_t index) {
    return input_span(call->engine, &me_op_inputs(call->engine->image, call->op)[index]);
}

me_span me_find_output_(const me_call *call, uint32_t index) {
    return output_span(call->engine, &me_op_outputs(call->engine->image, call->op)[index], 0);
}

/* The schedule */

/* Finds a kernel by signature. The search starts at `index`, where the linked image's kernel is. */
static const me_kernel *find_kernel(const me_engine *engine, uint32_t index) {
    const me_kernel_info *infos = me_image_records(engine->image, ME_SECTION_KERNEL_INFOS);
    uint32_t place = index;
    for (uint32_t tried = 0; tried < engine->kernel_count; tried++, place++) {
        if (place >= engine->kernel_count) place = 0;
        const me_kernel *kernel = &engine->kernels[place];
        if (kernel->signature[0] == infos[index].signature[0] &&
            kernel->signature[1] == infos[index].signature[1]) {
            return kernel;
        }
    }
    return NULL;
}

static inline me_status call_kernel(me_call *call, const me_engine *engine) {
    const uint8_t *image = engine->image;
    const me_op_context *op = call->op;
    const me_op_input *input = me_op_inputs(image, op);
    me_span *span = call->inputs_;
    uint32_t left = op->input_count < ME_CALL_INPUTS_ ? op->input_count : ME_CALL_INPUTS_;
    for (; left != 0; left--) *span++ = input_span(engine, input++);
    if (op->output_count != 0) call->output_ = output_span(engine, me_op_outputs(image, op), 0);
    call->parameters = me_image_at(image, op->parameters);
    call->scratch = arena_at(engine, op->scratch);
    if (engine->has_linked_order) return engine->kernels[op->kernel].run(call);
    return find_kernel(engine, op->kernel)->run(call);
}

/* Follows the schedule as far as `end`, or until it comes to a call after it has made `calls`. */
static me_status advance(me_engine *engine, uint32_t end, uint32_t calls) {
    const me_instruction *schedule = me_image_records(engine->image, ME_SECTION_SCHEDULE);
    const me_op_context *ops = me_image_op(engine->image, 0);
    me_call call;
    call.engine = engine;
    while (engine->position < end) {
        const me_instruction *instruction = &schedule[engine->position];
        call.op = &ops[instruction->op];
        if (instruction->action != ME_ACTION_CALL) {
            const bool jumps = instruction->action == ME_ACTION_JUMP || !*me_find_input_(&call, 0).data;
            engine->position = jumps ? instruction->first : engine->position + 1;
            continue;
        }
        if (calls-- == 0) break;
        engine->position++;
        call.first_row = (int32_t)instruction->first;
        call.rows = (int32_t)instruction->rows;
        const me_status status = call_kernel(&call, engine);
        if (status != ME_OK) return status;
    }
    return ME_OK;
}

/* The input's slot in the arena, or NULL if it has none. */
static uint8_t *input_slot(const me_engine *engine, uint32_t index) {
    const uint32_t slot = me_image_port(engine->image, index)->slot;
    return slot == ME_NO_SLOT ? NULL : arena_at(engine, slot);
}

/* An input is needed if any op reads it. If one is missing, the last run's outputs must
 * become unreadable, or they would be mistaken for this run's. */
static me_status begin_run(me_engine *engine) {
    const me_description *model = me_image_description(engine->image);
    const me_input_ops *readers = me_image_records(engine->image, ME_SECTION_INPUT_OPS);
    engine->phase = PHASE_IDLE;
    for (uint32_t index = 0; index < model->input_count; index++) {
        if (readers[index].count != 0 && engine->inputs[index] == NULL) {
            return ME_ERROR_INPUT_MISSING;
        }
    }
    engine->position = model->main;
    engine->phase = PHASE_RUNNING;
    return ME_OK;
}

/* A run may have written over the arena's input slots, so they have to be filled again. */
static void end_run(me_engine *engine, enum phase phase) {
    const uint32_t count = me_image_description(engine->image)->input_count;
    for (uint32_t index = 0; index < count; index++) {
        if (engine->inputs[index] == input_slot(engine, index)) engine->inputs[index] = NULL;
    }
    engine->phase = (uint8_t)phase;
}

/* Goes on with the run under way, or begins one. */
static me_status run_calls(me_engine *engine, uint32_t calls) {
    me_status status = check_engine(engine);
    if (status == ME_OK && engine->phase != PHASE_RUNNING) status = begin_run(engine);
    if (status != ME_OK) return status;
    const uint32_t end = me_image_section(engine->image, ME_SECTION_SCHEDULE)->count;
    status = advance(engine, end, calls);
    if (status != ME_OK || engine->position >= end) {
        end_run(engine, status == ME_OK ? PHASE_DONE : PHASE_IDLE);
    }
    return status;
}

me_status me_step(me_engine *engine, bool *done) {
    if (done == NULL) return ME_ERROR_NULL_ARGUMENT;
    const me_status status = run_calls(engine, 1);
    /* Also set on failure, so that a loop which ignores the status still ends. */
    *done = status != ME_OK || engine->phase == PHASE_DONE;
    return status;
}

me_status me_run(me_engine *engine) {
    me_status status;
    do {
        status = run_calls(engine, UINT32_MAX);
    } while (status == ME_OK && engine->phase != PHASE_DONE);
    return status;
}

me_status me_reset_state(me_engine *engine) {
    me_status status = check_engine(engine);
    if (status != ME_OK) return status;
    if (engine->phase == PHASE_RUNNING) end_run(engine, PHASE_IDLE);

    const uint32_t position = engine->position;
    const uint32_t end = me_image_description(engine->image)->main;
    engine->position = 0;
    status = advance(engine, end, end);
    engine->position = position;
    return status;
}

/* Initialisation */

me_status me_check_image_header(const void *image, size_t bytes) {
    const me_image_header *header = image;
    if (image == NULL) return ME_ERROR_NULL_ARGUMENT;
    if ((uintptr_t)image % ME_ALIGNMENT != 0) return ME_ERROR_IMAGE_MISALIGNED;
    if (bytes < sizeof *header) return ME_ERROR_IMAGE_TRUNCATED;
    if (header->magic != ME_IMAGE_MAGIC) return ME_ERROR_IMAGE_MAGIC;
    if (header->version != ME_IMAGE_VERSION) return ME_ERROR_IMAGE_VERSION;
    if (header->bytes < sizeof *header) return ME_ERROR_IMAGE_STRUCTURE;
    return bytes < header->bytes ? ME_ERROR_IMAGE_TRUNCATED : ME_OK;
}

static me_status check_memory(const me_engine *engine, const me_config *config) {
    const me_description *model = me_image_description(config->image);
    const uint32_t bytes = model->arena_bytes - engine->fast_arena_bytes;
    if (config->arena == NULL && bytes != 0) return ME_ERROR_NULL_ARGUMENT;
    if (config->arena_bytes < bytes) return ME_ERROR_ARENA_TOO_SMALL;
    if (misaligned(config->arena, ME_ALIGNMENT)) return ME_ERROR_ARENA_MISALIGNED;
    if (model->state_bytes == 0) return ME_OK;
    if (config->state == NULL || config->state_bytes < model->state_bytes) {
        return ME_ERROR_STATE_TOO_SMALL;
    }
    if (misaligned(config->state, ME_ALIGNMENT)) return ME_ERROR_STATE_MISALIGNED;
    if (overlaps_arena(engine, config->state, model->state_bytes)) return ME_ERROR_STATE_IN_ARENA;
    return ME_OK;
}

static me_status check_kernels(me_engine *engine) {
    const uint32_t count = me_image_section(engine->image, ME_SECTION_KERNEL_INFOS)->count;
    engine->has_linked_order = true;
    for (uint32_t index = 0; index < count; index++) {
        const me_kernel *kernel = find_kernel(engine, index);
        if (kernel == NULL) return ME_ERROR_KERNEL_MISSING;
        if ((uint32_t)(kernel - engine->kernels) != index) engine->has_linked_order = false;
    }
    return ME_OK;
}

/* Leaves the engine not initialised, whatever the result. */
static me_status check_config(me_engine *engine, const me_config *config) {
    if (engine == NULL) return ME_ERROR_NULL_ARGUMENT;
    engine->image = NULL;
    if (config == NULL) return ME_ERROR_NULL_ARGUMENT;
    return me_check_image_header(config->image, config->image_bytes);
}

static me_status start(me_engine *engine, const me_config *config, void *fast_arena,
                       uint32_t fast_arena_bytes) {
    engine->image = config->image;
    engine->kernels = config->kernels;
    engine->kernel_count = (uint16_t)config->kernel_count;
    engine->arena = config->arena;
    engine->fast_arena = fast_arena;
    engine->fast_arena_bytes = fast_arena_bytes;
    engine->state = config->state;
    engine->position = 0;
    engine->phase = PHASE_IDLE;
    for (uint32_t index = 0; index < ME_MAX_INPUTS; index++) engine->inputs[index] = NULL;

    me_status status = check_kernels(engine);
    if (status == ME_OK) status = check_memory(engine, config);
    if (status == ME_OK) status = me_reset_state(engine);
    if (status != ME_OK) engine->image = NULL;
    return status;
}

me_status me_init_trusted(me_engine *engine, const me_config *config) {
    const me_status status = check_config(engine, config);
    return status == ME_OK ? start(engine, config, NULL, 0) : status;
}

me_status me_init_split_trusted(me_engine *engine, const me_config *config, void *fast_arena,
                                size_t fast_arena_bytes) {
    const me_status status = check_config(engine, config);
    if (status != ME_OK) return status;

    const me_description *model = me_image_description(config->image);
    const uint32_t bytes = model->fast_arena_bytes;
    if (fast_arena == NULL && bytes != 0) return ME_ERROR_NULL_ARGUMENT;
    if (fast_arena_bytes < bytes) return ME_ERROR_ARENA_TOO_SMALL;
    if (misaligned(fast_arena, ME_ALIGNMENT)) return ME_ERROR_ARENA_MISALIGNED;
    if (overlaps(fast_arena, bytes, config->arena, model->arena_bytes - bytes)) {
        return ME_ERROR_ARENAS_OVERLAP;
    }
    return start(engine, config, fast_arena, bytes);
}

/* Inputs */

static me_status check_input(const me_engine *engine, uint32_t index, const void *argument) {
    const me_status status = argument == NULL ? ME_ERROR_NULL_ARGUMENT : check_engine(engine);
    if (status != ME_OK) return status;
    if (index >= me_image_description(engine->image)->input_count) return ME_ERROR_INDEX;
    return engine->phase == PHASE_RUNNING ? ME_ERROR_RUN_IN_PROGRESS : ME_OK;
}

me_status me_register_input_data(me_engine *engine, uint32_t index, const void *data,
                                 const int32_t *dims) {
    const me_status status = check_input(engine, index, data);
    if (status != ME_OK) return status;

    const me_port *port = me_image_port(engine->image, index);
    const int32_t *expected = me_image_at(engine->image, port->dims);
    for (uint32_t axis = 0; dims != NULL && axis < port->rank; axis++) {
        if (dims[axis] != expected[axis]) return ME_ERROR_INPUT_DIMS;
    }
    const bool is_wide = port->type == ME_TYPE_INT64 || port->type == ME_TYPE_FLOAT64;
    if (misaligned(data, is_wide ? 8u : 4u)) return ME_ERROR_INPUT_MISALIGNED;

    /* A run would write over data in the arena, such as an earlier output, while reading it.
     * Only the slot that me_get_input_buffer has just handed out is planned for. */
    if (data != engine->inputs[index] && overlaps_arena(engine, data, port->bytes)) {
        return ME_ERROR_INPUT_IN_ARENA;
    }
    engine->inputs[index] = data;
    return ME_OK;
}

me_status me_get_input_buffer(me_engine *engine, uint32_t index, void **buffer) {
    const me_status status = check_input(engine, index, buffer);
    if (status != ME_OK) return status;
    uint8_t *slot = input_slot(engine, index);
    if (slot == NULL) return ME_ERROR_INPUT_HAS_NO_SLOT;
    engine->inputs[index] = *buffer = slot;
    engine->phase = PHASE_IDLE;
    return ME_OK;
}

void me_take_inputs_(me_engine *engine, const void **registered) {
    end_run(engine, PHASE_IDLE);
    memcpy(registered, engine->inputs, sizeof engine->inputs);
}

void me_restore_inputs_(me_engine *engine, const void *const *registered) {
    engine->phase = PHASE_IDLE;
    memcpy(engine->inputs, registered, sizeof engine->inputs);
}

/* Results */

static me_status give_output(const me_engine *engine, const me_op_output *output,
                             const void **data, const int32_t **dims, uint32_t *rank) {
    if (engine->phase == PHASE_IDLE || engine->position < output->ready) return ME_ERROR_NOT_RUN;
    if (engine->position > output->overwritten) return ME_ERROR_OUTPUT_OVERWRITTEN;
    *data = output_span(engine, output, 0).data;
    if (dims != NULL) *dims = me_image_at(engine->image, output->dims);
    if (rank != NULL) *rank = output->rank;
    return ME_OK;
}

me_status me_get_output_data(const me_engine *engine, uint32_t index, const void **data,
                             const int32_t **dims, uint32_t *rank) {
    const me_status status = data == NULL ? ME_ERROR_NULL_ARGUMENT : check_engine(engine);
    if (status != ME_OK) return status;
    if (index >= me_image_description(engine->image)->output_count) return ME_ERROR_INDEX;
    if (engine->phase == PHASE_RUNNING) return ME_ERROR_RUN_IN_PROGRESS;

    const me_output_info *infos = me_image_records(engine->image, ME_SECTION_OUTPUT_INFOS);
    const me_op_context *op = me_image_op(engine->image, infos[index].op);
    const me_op_output *output = &me_op_outputs(engine->image, op)[infos[index].output];
    return give_output(engine, output, data, dims, rank);
}

me_status me_get_op_output_data(const me_engine *engine, uint32_t op, uint32_t index,
                                const void **data, const int32_t **dims, uint32_t *rank) {
    const me_status status = data == NULL ? ME_ERROR_NULL_ARGUMENT : check_engine(engine);
    if (status != ME_OK) return status;
    const me_description *model = me_image_description(engine->image);
    const uint8_t *output_counts = me_image_at(engine->image, model->nodes);
    if (op >= model->node_count || index >= output_counts[op]) return ME_ERROR_INDEX;

    const uint32_t steps = me_image_section(engine->image, ME_SECTION_OP_CONTEXTS)->count;
    for (uint32_t step = 0; step < steps; step++) {
        const me_op_context *context = me_image_op(engine->image, step);
        const me_op_output *output = me_op_outputs(engine->image, context);
        for (uint32_t left = context->output_count; left != 0; left--, output++) {
            if (output->node == op && output->port == index) {
                return give_output(engine, output, data, dims, rank);
            }
        }
    }
    return ME_ERROR_OUTPUT_NOT_KEPT;
}

static me_status give_info(const me_engine *engine, bool of_output, uint32_t index,
                           me_tensor_info *info) {
    const me_status status = info == NULL ? ME_ERROR_NULL_ARGUMENT : check_engine(engine);
    if (status != ME_OK) return status;
    const me_description *model = me_image_description(engine->image);
    if (index >= (of_output ? model->output_count : model->input_count)) return ME_ERROR_INDEX;

    const me_port *port = me_image_port(engine->image, (of_output ? model->input_count : 0) + index);
    info->name = me_image_at(engine->image, port->name);
    info->dims = me_image_at(engine->image, port->dims);
    info->rank = port->rank;
    info->bytes = port->bytes;
    info->type = port->type;
    info->scale = port->scale;
    info->zero_point = port->zero_point;
    return ME_OK;
}

me_status me_get_input_info(const me_engine *engine, uint32_t index, me_tensor_info *info) {
    return give_info(engine, false, index, info);
}

me_status me_get_output_info(const me_engine *engine, uint32_t index, me_tensor_info *info) {
    return give_info(engine, true, index, info);
}
