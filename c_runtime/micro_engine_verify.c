/* Checks an image that was not linked in, before the engine trusts it.
 * Firmware that only calls NAME_init links none of this file. */
#include "micro_engine_image.h"

/* Four bits at a time: 64 bytes of table in place of 1 KiB. */
uint32_t me_crc32_(const void *data, uint32_t bytes) {
    static const uint32_t table[16] = {
        0x00000000u, 0x1DB71064u, 0x3B6E20C8u, 0x26D930ACu, 0x76DC4190u, 0x6B6B51F4u,
        0x4DB26158u, 0x5005713Cu, 0xEDB88320u, 0xF00F9344u, 0xD6D6A3E8u, 0xCB61B38Cu,
        0x9B64C2B0u, 0x86D3D2D4u, 0xA00AE278u, 0xBDBDF21Cu};
    uint32_t crc = UINT32_MAX;
    for (const uint8_t *byte = data; bytes != 0; bytes--) {
        crc ^= *byte++;
        crc = (crc >> 4) ^ table[crc & 15u];
        crc = (crc >> 4) ^ table[crc & 15u];
    }
    return ~crc;
}

static uint32_t image_bytes(const uint8_t *image) {
    return ((const me_image_header *)me_image_at(image, 0))->bytes;
}

static uint32_t count_of(const uint8_t *image, me_section_id id) {
    return me_image_section(image, id)->count;
}

/* Whether [offset, offset + bytes) lies in [0, limit). */
static bool within(uint32_t offset, uint64_t bytes, uint32_t limit) {
    return offset + bytes <= limit;
}

/* Whether [offset, offset + bytes) lies in one part of the arena. */
static bool in_arena(const uint8_t *image, uint32_t offset, uint32_t bytes) {
    const me_description *model = me_image_description(image);
    const bool is_fast = offset < model->fast_arena_bytes;
    return within(offset, bytes, is_fast ? model->fast_arena_bytes : model->arena_bytes);
}

static bool list_is_sound(const uint8_t *image, uint32_t at, uint32_t count, uint32_t item_bytes) {
    return at % 4u == 0 && within(at, (uint64_t)count * item_bytes, image_bytes(image));
}

static bool string_is_sound(const uint8_t *image, uint32_t at) {
    while (at < image_bytes(image) && image[at] != 0) at++;
    return at < image_bytes(image);
}

/* The bytes of a tensor, or more than any buffer holds if its description is unsound. */
static uint64_t tensor_bytes(const uint8_t *image, uint32_t type, uint32_t dims, uint32_t rank) {
    static const uint8_t element_bytes[] = {4, 1, 1, 2, 4, 8, 1, 2, 8}; /* by me_type, from 1 */
    const uint64_t unsound = UINT64_C(1) << 32;
    if (type - 1u >= sizeof element_bytes || rank > ME_MAX_RANK) return unsound;
    if (!list_is_sound(image, dims, rank, sizeof(int32_t))) return unsound;
    const uint32_t *sizes = me_image_at(image, dims);
    uint64_t bytes = element_bytes[type - 1u];
    while (rank-- != 0 && bytes < unsound) bytes *= *sizes++;
    return bytes < unsound ? bytes : unsound;
}

static bool sections_are_sound(const uint8_t *image) {
    static const uint32_t magics[ME_SECTION_COUNT] = {
        ME_MAGIC_DESCRIPTION,  ME_MAGIC_OP_CONTEXTS, ME_MAGIC_INPUT_OPS, ME_MAGIC_OUTPUT_INFOS,
        ME_MAGIC_KERNEL_INFOS, ME_MAGIC_SCHEDULE,    ME_MAGIC_CONSTANTS, ME_MAGIC_DEBUG};
    static const uint8_t record_bytes[ME_SECTION_COUNT] = {
        sizeof(me_description), sizeof(me_op_context),  sizeof(me_input_ops), sizeof(me_output_info),
        sizeof(me_kernel_info), sizeof(me_instruction), sizeof(uint8_t),      sizeof(me_debug_info)};
    const me_image_header *header = me_image_at(image, 0);
    for (uint32_t id = 0; id < ME_SECTION_COUNT; id++) {
        const uint32_t at = header->sections[id];
        if (at == 0 && id == ME_SECTION_DEBUG) continue;
        if (!list_is_sound(image, at, 1, sizeof(me_section))) return false;
        const me_section *section = me_image_at(image, at);
        if (section->magic != magics[id] || !within(at, section->bytes, header->bytes) ||
            !within(sizeof *section, (uint64_t)section->count * record_bytes[id], section->bytes)) {
            return false;
        }
    }
    return count_of(image, ME_SECTION_DESCRIPTION) == 1;
}

static bool description_is_sound(const uint8_t *image) {
    const me_description *model = me_image_description(image);
    const uint32_t ports = model->input_count + model->output_count;
    if (model->input_count > ME_MAX_INPUTS || model->fast_arena_bytes > model->arena_bytes ||
        model->fast_arena_bytes % ME_ALIGNMENT != 0 ||
        model->input_count != count_of(image, ME_SECTION_INPUT_OPS) ||
        model->output_count != count_of(image, ME_SECTION_OUTPUT_INFOS) ||
        model->main > model->last || model->last > count_of(image, ME_SECTION_SCHEDULE) ||
        !list_is_sound(image, model->nodes, model->node_count, sizeof(uint8_t)) ||
        !list_is_sound(image, model->ports, ports, sizeof(me_port))) {
        return false;
    }
    for (uint32_t index = 0; index < ports; index++) {
        const me_port *port = me_image_port(image, index);
        const bool has_slot = index < model->input_count && port->slot != ME_NO_SLOT;
        if (!string_is_sound(image, port->name) ||
            tensor_bytes(image, port->type, port->dims, port->rank) != port->bytes ||
            (has_slot && (port->slot % 4u || !in_arena(image, port->slot, port->bytes)))) {
            return false;
        }
    }
    return true;
}

static bool op_output_is_sound(const uint8_t *image, const me_op_output *output) {
    const uint32_t state_bytes = me_image_description(image)->state_bytes;
    const uint64_t whole = tensor_bytes(image, output->type, output->dims, output->rank);
    const uint32_t head_bytes = output->region == ME_REGION_RING ? sizeof(uint32_t) : 0;
    if (head_bytes != 0 && (output->bytes % 4u != 0 || output->node != ME_NO_NODE)) return false;
    const bool fits = output->region == ME_REGION_ARENA
                          ? in_arena(image, output->offset, output->bytes)
                          : within(output->offset, (uint64_t)output->bytes + head_bytes, state_bytes);
    return output->region <= ME_REGION_RING && output->offset % 4u == 0 && output->bytes != 0 &&
           fits && whole <= UINT32_MAX && (output->node == ME_NO_NODE || output->bytes == whole);
}

static bool names_an_output(const uint8_t *image, uint32_t op, uint32_t output) {
    return op < count_of(image, ME_SECTION_OP_CONTEXTS) &&
           output < me_image_op(image, op)->output_count;
}

/* The engine requires an input only if it has listed readers, so every reader must be listed. */
static bool is_listed_reader(const uint8_t *image, uint32_t input, uint32_t op) {
    const me_input_ops *readers = me_image_records(image, ME_SECTION_INPUT_OPS);
    if (!list_is_sound(image, readers[input].ops, readers[input].count, sizeof(uint16_t))) {
        return false;
    }
    const uint16_t *ops = me_image_at(image, readers[input].ops);
    for (uint32_t index = 0; index < readers[input].count; index++) {
        if (ops[index] == op) return true;
    }
    return false;
}

static bool op_input_is_sound(const uint8_t *image, uint32_t op, const me_op_input *input) {
    const me_description *model = me_image_description(image);
    if (input->offset % 4u != 0) return false;
    switch (input->source) {
    case ME_SOURCE_OP:
        return names_an_output(image, input->index, input->output); /* see offsets_are_sound */
    case ME_SOURCE_INPUT:
        return input->index < model->input_count && is_listed_reader(image, input->index, op) &&
               input->offset < me_image_port(image, input->index)->bytes;
    case ME_SOURCE_CONSTANT:
        return input->offset < image_bytes(image);
    case ME_SOURCE_STATE:
        return input->offset < model->state_bytes;
    default:
        return false;
    }
}

static bool ops_are_sound(const uint8_t *image) {
    const uint32_t kernels = count_of(image, ME_SECTION_KERNEL_INFOS);
    for (uint32_t index = 0; index < count_of(image, ME_SECTION_OP_CONTEXTS); index++) {
        const me_op_context *op = me_image_op(image, index);
        if ((op->kernel != ME_NO_KERNEL && op->kernel >= kernels) ||
            !list_is_sound(image, op->parameters, 0, 0) ||
            !list_is_sound(image, op->inputs, op->input_count, sizeof(me_op_input)) ||
            !list_is_sound(image, op->outputs, op->output_count, sizeof(me_op_output)) ||
            op->scratch % ME_ALIGNMENT != 0 ||
            !in_arena(image, op->scratch, op->scratch_bytes)) {
            return false;
        }
        for (uint32_t port = 0; port < op->input_count; port++) {
            if (!op_input_is_sound(image, index, &me_op_inputs(image, op)[port])) return false;
        }
        for (uint32_t port = 0; port < op->output_count; port++) {
            if (!op_output_is_sound(image, &me_op_outputs(image, op)[port])) return false;
        }
    }
    return true;
}

/* Only a ring is read at an offset from an op's output. */
static bool offsets_are_sound(const uint8_t *image) {
    for (uint32_t index = 0; index < count_of(image, ME_SECTION_OP_CONTEXTS); index++) {
        const me_op_context *op = me_image_op(image, index);
        for (uint32_t port = 0; port < op->input_count; port++) {
            const me_op_input *input = &me_op_inputs(image, op)[port];
            if (input->source != ME_SOURCE_OP || input->offset == 0) continue;
            const me_op_output *output =
                &me_op_outputs(image, me_image_op(image, input->index))[input->output];
            if (output->region != ME_REGION_RING || input->offset >= output->bytes) return false;
        }
    }
    return true;
}

static bool output_infos_are_sound(const uint8_t *image) {
    const me_description *model = me_image_description(image);
    const me_output_info *infos = me_image_records(image, ME_SECTION_OUTPUT_INFOS);
    for (uint32_t index = 0; index < model->output_count; index++) {
        if (!names_an_output(image, infos[index].op, infos[index].output)) return false;
        const me_op_output *output =
            &me_op_outputs(image, me_image_op(image, infos[index].op))[infos[index].output];
        if (output->region == ME_REGION_RING ||
            output->bytes != me_image_port(image, model->input_count + index)->bytes ||
            output->bytes != tensor_bytes(image, output->type, output->dims, output->rank)) {
            return false;
        }
    }
    return true;
}

/* The init stage runs before any input is bound. */
static bool reads_a_model_input(const uint8_t *image, const me_op_context *op) {
    for (uint32_t port = 0; port < op->input_count; port++) {
        if (me_op_inputs(image, op)[port].source == ME_SOURCE_INPUT) return true;
    }
    return false;
}

/* A jump goes forward or to a call, so every me_step ends. */
static bool schedule_is_sound(const uint8_t *image) {
    const me_instruction *schedule = me_image_records(image, ME_SECTION_SCHEDULE);
    const uint32_t count = count_of(image, ME_SECTION_SCHEDULE);
    for (uint32_t position = 0; position < count; position++) {
        const me_instruction *instruction = &schedule[position];
        if (instruction->op >= count_of(image, ME_SECTION_OP_CONTEXTS)) return false;
        const me_op_context *op = me_image_op(image, instruction->op);
        const bool in_init = position < me_image_description(image)->main;
        if (instruction->action == ME_ACTION_CALL) {
            if (op->kernel == ME_NO_KERNEL) return false;
            if (in_init && reads_a_model_input(image, op)) return false;
        } else if (instruction->action > ME_ACTION_JUMP_UNLESS || op->input_count == 0 ||
                   in_init || instruction->first > count ||
                   (instruction->first <= position &&
                    schedule[instruction->first].action != ME_ACTION_CALL)) {
            return false;
        }
    }
    return true;
}

me_status me_verify_image(const void *image, size_t bytes) {
    const me_status status = me_check_image_header(image, bytes);
    if (status != ME_OK) return status;

    const me_image_header *header = image;
    const uint8_t *start = image;
    const uint32_t covered_at = offsetof(me_image_header, sections);
    if (me_crc32_(start + covered_at, header->bytes - covered_at) != header->crc) {
        return ME_ERROR_IMAGE_CRC;
    }
    /* Each check relies on those before it. */
    const bool sound = sections_are_sound(start) && description_is_sound(start) &&
                       ops_are_sound(start) && offsets_are_sound(start) &&
                       output_infos_are_sound(start) && schedule_is_sound(start);
    return sound ? ME_OK : ME_ERROR_IMAGE_STRUCTURE;
}

/* The linked image is as trustworthy as the firmware, and a CRC would delay every start. */
static me_status verify_unless_linked(me_engine *engine, const me_config *config) {
    if (engine == NULL || config == NULL || config->image == config->linked_image) return ME_OK;
    engine->image = NULL;
    return me_verify_image(config->image, config->image_bytes);
}

me_status me_init(me_engine *engine, const me_config *config) {
    const me_status status = verify_unless_linked(engine, config);
    return status == ME_OK ? me_init_trusted(engine, config) : status;
}

me_status me_init_split(me_engine *engine, const me_config *config, void *fast_arena,
                        size_t fast_arena_bytes) {
    const me_status status = verify_unless_linked(engine, config);
    if (status != ME_OK) return status;
    return me_init_split_trusted(engine, config, fast_arena, fast_arena_bytes);
}
