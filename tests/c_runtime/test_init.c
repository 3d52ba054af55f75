/* me_init and me_verify_image: each fault has its own status. */
#include "fixture.h"

/* With one change to a good configuration or image, me_init fails and undoes an earlier success. */
#define REFUSED(change, status)                                \
    do {                                                       \
        const model_image good = *f->image;                    \
        model_image *image = f->image;                         \
        me_config config = f->config;                          \
        CHECK(me_init(&f->engine, &config) == ME_OK);          \
        change;                                                \
        CHECK(me_init(&f->engine, &config) == (status));       \
        CHECK(me_run(&f->engine) == ME_ERROR_NOT_INITIALIZED); \
        *image = good;                                         \
    } while (0)

#define MALFORMED(change) REFUSED((change, seal(image)), ME_ERROR_IMAGE_STRUCTURE)

static ME_ALIGNED uint8_t spare[64];

static void null_arguments(fixture *f) {
    CHECK(me_init(NULL, &f->config) == ME_ERROR_NULL_ARGUMENT);
    CHECK(me_init(&f->engine, NULL) == ME_ERROR_NULL_ARGUMENT);
    CHECK(me_verify_image(NULL, 100) == ME_ERROR_NULL_ARGUMENT);
    REFUSED(config.image = NULL, ME_ERROR_NULL_ARGUMENT);
    REFUSED(config.arena = NULL, ME_ERROR_NULL_ARGUMENT);
}

static void bad_memory(fixture *f) {
    REFUSED(config.arena_bytes--, ME_ERROR_ARENA_TOO_SMALL);
    REFUSED(config.arena = spare + 4, ME_ERROR_ARENA_MISALIGNED);
    REFUSED(config.state_bytes--, ME_ERROR_STATE_TOO_SMALL);
    REFUSED(config.state = NULL, ME_ERROR_STATE_TOO_SMALL);
    REFUSED(config.state = spare + 4, ME_ERROR_STATE_MISALIGNED);
    REFUSED(config.state = (uint8_t *)config.arena + 16, ME_ERROR_STATE_IN_ARENA);
}

static void state_may_adjoin_the_arena(fixture *f) {
    me_config config = f->config;
    config.arena = spare;
    config.state = spare + ARENA_BYTES;
    CHECK(me_init(&f->engine, &config) == ME_OK);
}

/* The input's slot and `t` are in the first 16 bytes, and `u` in the other 8. */
static void a_split_arena_takes_two_buffers_or_one(fixture *f) {
    static const ME_ALIGNED int8_t a[4] = {1, 1, 1, 1}, b[4] = {0, 2, 4, 6};
    uint8_t *fast = malloc(16), *slow = malloc(8);
    me_config config = f->config;
    const void *y = NULL;
    f->image->description.fast_arena_bytes = 16;
    seal(f->image);
    CHECK(me_init(&f->engine, &config) == ME_OK);

    config.arena = slow;
    config.arena_bytes = 8;
    CHECK(me_init(&f->engine, &config) == ME_ERROR_ARENA_TOO_SMALL);
    CHECK(me_init_split(&f->engine, &config, NULL, 16) == ME_ERROR_NULL_ARGUMENT);
    CHECK(me_init_split(&f->engine, &config, fast, 15) == ME_ERROR_ARENA_TOO_SMALL);
    CHECK(me_init_split(&f->engine, &config, spare + 4, 16) == ME_ERROR_ARENA_MISALIGNED);
    CHECK(me_init_split(&f->engine, &config, slow, 16) == ME_ERROR_ARENAS_OVERLAP);
    CHECK(me_run(&f->engine) == ME_ERROR_NOT_INITIALIZED);

    CHECK(me_init_split(&f->engine, &config, fast, 16) == ME_OK);
    CHECK(me_register_input_data(&f->engine, 0, fast + 12, NULL) == ME_ERROR_INPUT_IN_ARENA);
    CHECK(me_register_input_data(&f->engine, 0, slow, NULL) == ME_ERROR_INPUT_IN_ARENA);
    CHECK(me_register_input_data(&f->engine, 0, a, NULL) == ME_OK);
    CHECK(me_register_input_data(&f->engine, 1, b, NULL) == ME_OK);
    CHECK(me_run(&f->engine) == ME_OK);
    CHECK(me_get_output_data(&f->engine, 0, &y, NULL, NULL) == ME_OK);
    CHECK(y == fast + 8 && memcmp(y, "\2\5\10\13", 4) == 0 && memcmp(slow, y, 4) == 0);

    config.state = fast + 8;
    CHECK(me_init_split(&f->engine, &config, fast, 16) == ME_ERROR_STATE_IN_ARENA);
    free(fast);
    free(slow);
}

static void malformed_splits(fixture *f) {
    f->image->description.fast_arena_bytes = 16;
    seal(f->image);
    MALFORMED(image->description.fast_arena_bytes = ARENA_BYTES + 8);
    MALFORMED(image->description.fast_arena_bytes = 12);
    MALFORMED((image->ops[1].scratch = 8, image->ops[1].scratch_bytes = 16)); /* in both parts */
}

static void bad_images(fixture *f) {
    REFUSED(image->header.magic++, ME_ERROR_IMAGE_MAGIC);
    REFUSED(image->header.version++, ME_ERROR_IMAGE_VERSION);
    REFUSED(config.image_bytes--, ME_ERROR_IMAGE_TRUNCATED);
    REFUSED(config.image_bytes = 3, ME_ERROR_IMAGE_TRUNCATED);
    REFUSED(config.image = spare + 4, ME_ERROR_IMAGE_MISALIGNED);
    REFUSED(image->start[0]++, ME_ERROR_IMAGE_CRC);
    REFUSED((image->kernels[1].signature[1]++, seal(image)), ME_ERROR_KERNEL_MISSING);
    REFUSED(config.kernel_count = 0, ME_ERROR_KERNEL_MISSING);
}

static void malformed_images(fixture *f) {
    MALFORMED(image->op_section.magic++);
    MALFORMED(image->header.sections[ME_SECTION_SCHEDULE] = 0);
    MALFORMED(image->ports[0].slot = ARENA_BYTES);
    MALFORMED(image->ports[0].bytes++);
    MALFORMED(image->outputs[2].offset = ARENA_BYTES);
    MALFORMED(image->ops[1].kernel = 2);
    MALFORMED(image->readers[1].count = 1);
    MALFORMED(image->output.op = 4);
    MALFORMED(image->schedule[4].first = 4); /* a jump to itself */
    MALFORMED(image->schedule[0].op = 1);    /* the init stage reads an input */
    MALFORMED(image->inputs[2][0].offset = 4); /* only a ring is read at an offset */
}

/* The last op writes the state. As a ring, that has a word after it. */
static void malformed_rings(fixture *f) {
    f->image->outputs[6].region = ME_REGION_RING;
    seal(f->image);
    MALFORMED(image->outputs[6].offset = 4);
    MALFORMED(image->outputs[6].bytes = 3);
    MALFORMED(image->outputs[6].node = 0);
    MALFORMED(image->outputs[6].region++);
    MALFORMED(image->inputs[6][0] = ((me_op_input){ME_SOURCE_OP, 0, 6, 4}));
    MALFORMED(image->output.op = 6);
}

/* Such as one in external flash that has not been written. */
static void the_linked_image_has_its_header_checked(fixture *f) {
    f->config.linked_image = f->image;
    f->image->header.crc++;
    REFUSED(image->header.magic = UINT32_MAX, ME_ERROR_IMAGE_MAGIC);
}

static void each_status_has_its_own_text(fixture *f) {
    (void)f;
    for (int a = 0; a < 64; a++) {
        const char *text = me_status_string((me_status)a);
        if (strcmp(text, "unknown status") == 0) continue;
        for (int b = 0; b < a; b++) CHECK(strcmp(text, me_status_string((me_status)b)) != 0);
    }
    CHECK(strcmp(me_status_string((me_status)63), "unknown status") == 0);
}

int main(void) {
    test *const tests[] = {null_arguments, bad_memory, state_may_adjoin_the_arena, bad_images,
                           a_split_arena_takes_two_buffers_or_one, malformed_splits,
                           malformed_images, malformed_rings, the_linked_image_has_its_header_checked,
                           each_status_has_its_own_text};
    return run_tests(tests, sizeof tests / sizeof *tests);
}
