/* The text of each status, in a file of its own so that firmware without logs can leave it out. */
#include "micro_engine.h"

const char *me_status_string(me_status status) {
    switch (status) {
    case ME_OK: return "no error";
    case ME_ERROR_NULL_ARGUMENT: return "a required pointer is NULL";
    case ME_ERROR_NOT_INITIALIZED: return "the engine has not been initialised";
    case ME_ERROR_IMAGE_MAGIC: return "this is not a micro-engine image";
    case ME_ERROR_IMAGE_VERSION: return "the image has another format version than the runtime";
    case ME_ERROR_IMAGE_TRUNCATED: return "the image is cut short";
    case ME_ERROR_IMAGE_MISALIGNED: return "the image is not 8-byte aligned";
    case ME_ERROR_IMAGE_CRC: return "the image is damaged: its CRC does not match";
    case ME_ERROR_IMAGE_STRUCTURE: return "the image is malformed";
    case ME_ERROR_KERNEL_MISSING: return "the image needs a kernel that is not linked";
    case ME_ERROR_ARENA_TOO_SMALL: return "the arena is too small";
    case ME_ERROR_ARENA_MISALIGNED: return "the arena is not 8-byte aligned";
    case ME_ERROR_STATE_TOO_SMALL: return "the state buffer is missing or too small";
    case ME_ERROR_STATE_MISALIGNED: return "the state buffer is not 8-byte aligned";
    case ME_ERROR_STATE_IN_ARENA: return "the state buffer overlaps the arena";
    case ME_ERROR_ARENAS_OVERLAP: return "the two parts of the arena overlap";
    case ME_ERROR_INDEX: return "the index is out of range";
    case ME_ERROR_TYPE: return "the tensor is not quantised";
    case ME_ERROR_INPUT_DIMS: return "the dims are not those of the input";
    case ME_ERROR_INPUT_MISALIGNED: return "the input is not 4-byte aligned (8 for 64 bits)";
    case ME_ERROR_INPUT_IN_ARENA: return "a registered input must lie outside the arena";
    case ME_ERROR_INPUT_MISSING: return "an input has not been given for this run";
    case ME_ERROR_INPUT_HAS_NO_SLOT: return "the arena has no slot for this input: register it";
    case ME_ERROR_RUN_IN_PROGRESS: return "a run is under way";
    case ME_ERROR_NOT_RUN: return "the output has not been computed";
    case ME_ERROR_OUTPUT_OVERWRITTEN: return "the output has been overwritten by a later step";
    case ME_ERROR_OUTPUT_NOT_KEPT: return "the output is fused away or never stored whole";
    case ME_ERROR_DATA_OUT_OF_RANGE: return "an index or a divisor in the data is out of range";
    case ME_ERROR_SELF_TEST_FAILED: return "the self-test computed a wrong result";
    case ME_ERROR_SELF_TEST_OTHER_IMAGE: return "the self-test is for another image than the engine's";
    }
    return "unknown status";
}
