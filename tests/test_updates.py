"""Images that are loaded at run time, and several models in one firmware."""

import subprocess

import numpy as np
import pytest

import micro_engine as me
from tests.support import oracles
from tests.support.graphs import kernel_names, random_values
from tests.support.samples import accumulator, classifier

X = random_values(np.random.default_rng(0), "int8", (1, 6, 6, 4))

FIRMWARE = r"""
#include <stdio.h>
#include "net.h"
#include "other.h"

#define MAX(a, b) ((a) > (b) ? (a) : (b))
static ME_ALIGNED uint8_t arena[MAX(NET_ARENA_BYTES, OTHER_ARENA_BYTES)], slot[1 << 16];
static ME_ALIGNED int8_t input[NET_INPUT_0_ELEMENTS];

static void print_run(me_engine *engine, int count) {
    const void *output;
    if (me_register_input_data(engine, 0, input, NULL) || me_run(engine) ||
        me_get_output_data(engine, 0, &output, NULL, NULL)) return;
    for (int i = 0; i < count; i++) printf("%d ", ((const int8_t *)output)[i]);
    puts("");
}

int main(void) { /* The standard input holds the input, then an image. */
    me_engine net, other;
    me_config config = net_config(arena, sizeof arena, NULL, 0);
    if (fread(input, 1, sizeof input, stdin) != sizeof input) return 1;
    config.image = slot;
    config.image_bytes = fread(slot, 1, sizeof slot, stdin);
    const me_status status = me_init(&net, &config);
    if (status != ME_OK) return (int)status;
    if (other_init(&other, arena, sizeof arena, NULL, 0) != ME_OK) return 1;
    for (int turn = 0; turn < 2; turn++) {
        print_run(&net, NET_OUTPUT_0_ELEMENTS);
        print_run(&other, OTHER_OUTPUT_0_ELEMENTS);
    }
    return 0;
}
"""


def compiled(folder, file, **options):
    return me.compile(file.save(folder / "net.tflite"), **options)


def right(file):
    return oracles.tflite_micro(file.bytes(), [[X]])[0][0]


@pytest.mark.parametrize("optimize", ["speed", "ram", "flash"])
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_retrained_images_run_on_the_shipped_kernels(tmp_path, target, optimize):
    options = {"target": target, "optimize": optimize, "updatable": True}
    shipped = compiled(tmp_path, classifier(0, dead_filters=optimize == "ram"), **options)
    shipped.save(tmp_path)
    portable = kernel_names(compiled(tmp_path, classifier(), **options | {"target": "portable"}))
    assert set(kernel_names(shipped)).isdisjoint(portable) == (target == "cortex-m4")
    for seed in range(1, 5):
        file = classifier(seed, dead_filters=seed % 2)
        update = compiled(tmp_path, file, compatible_with=tmp_path / "net.bin", **options)
        assert (kernel_names(update), update.arena_bytes) == (
            kernel_names(shipped),
            shipped.arena_bytes,
        )
        with me.Engine(shipped, image=update.image) as engine:
            np.testing.assert_array_equal(engine(X), right(file))
            assert engine.get_output_info(0) == update.outputs[0] != shipped.outputs[0]


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    folder = tmp_path_factory.mktemp("firmware")
    compiled(folder, classifier(0), updatable=True).save(folder)
    compiled(folder, classifier(9, units=3), name="other").save(folder)
    (folder / "main.c").write_text(FIRMWARE)
    sources = [folder / "main.c", *folder.glob("src/*.c")]
    subprocess.run(["gcc", "-I", folder / "src", *sources, "-o", folder / "main"], check=True)
    return lambda image: subprocess.run(
        folder / "main", input=X.tobytes() + image, capture_output=True
    )


def test_firmware_runs_an_update_and_another_model_in_one_arena(firmware, tmp_path):
    file = classifier(1, dead_filters=True)
    compiled(tmp_path, file, updatable=True).save(tmp_path)
    lines = firmware((tmp_path / "net.bin").read_bytes()).stdout.splitlines()
    answers = [right(each)[0].tolist() for each in (file, classifier(9, units=3))]
    assert [list(map(int, line.split())) for line in lines] == answers * 2


def test_firmware_gives_a_status_for_an_image_that_it_cannot_run(firmware, tmp_path):
    image = compiled(tmp_path, classifier(1), updatable=True).image
    flipped = image[:900] + bytes([image[900] ^ 1]) + image[901:]
    assert firmware(image[:-8]).returncode == 12  # ME_ERROR_IMAGE_TRUNCATED
    assert firmware(flipped).returncode == 14  # ME_ERROR_IMAGE_CRC
    assert firmware(me.compile(accumulator()).image).returncode == 16  # ME_ERROR_KERNEL_MISSING


def test_a_runtime_of_another_version_fails_the_build(tmp_path):
    me.compile(accumulator()).save(tmp_path)
    header = tmp_path / "src/micro_engine.h"
    version = "#define ME_RUNTIME_VERSION "
    header.write_text(header.read_text().replace(version, version + "9"))
    command = ["gcc", "-fsyntax-only", tmp_path / "src/accumulator.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "different versions of micro-engine" in done.stderr


def test_an_incompatible_model_is_refused_with_each_reason(tmp_path):
    compiled(tmp_path, classifier(), updatable=True).save(tmp_path)
    old = {"compatible_with": tmp_path / "net.bin", "updatable": True}
    with pytest.raises(me.Error, match=r"output 0 is int8\[1, 6\], .* expects int8\[1, 5\]"):
        compiled(tmp_path, classifier(units=6), **old)
    with pytest.raises(me.Error, match="it has 2 outputs, and the firmware expects 1"):
        compiled(tmp_path, classifier(), outputs=["logits", "stem"], **old)
    with pytest.raises(me.Error, match=r"needs \d+ bytes of arena"):
        compiled(tmp_path, classifier(), debug=True, **old)
    with pytest.raises(me.Error, match=r"(?s)8 bytes of state.*node 0 'Add' needs the kernel add"):
        me.compile(accumulator(), **old)
    with pytest.raises(me.Error, match="net.tflite: it is not a micro-engine image"):
        me.compile(accumulator(), compatible_with=tmp_path / "net.tflite")


def test_exchanged_outputs_are_incompatible(tmp_path):
    compiled(tmp_path, classifier(), outputs=["stem", "sum"]).save(tmp_path)
    with pytest.raises(me.Error, match="outputs come in the order"):
        compiled(
            tmp_path, classifier(), outputs=["sum", "stem"], compatible_with=tmp_path / "net.bin"
        )
