"""The library's manifests and examples, for CMake, Zephyr, ESP-IDF, Arduino and PlatformIO."""

from micro_engine.codegen.library import MARKER, Files
from micro_engine.image import Image
from micro_engine.resources import render
from micro_engine.version import __version__

# These name no model, so they are the same whichever models share the folder.
_SHARED = ("CMakeLists.txt", "README.md", "library.json", "library.properties", "zephyr/module.yml")


def packaging_files(name: str, image: Image) -> Files:
    templates = {path: path for path in _SHARED} | {
        f"examples/{name}.c": "example.c",
        f"examples/{name}/{name}.ino": "example.ino",
    }
    values = {
        "marker": MARKER,
        "version": __version__,
        "name": name,
        "NAME": name.upper(),
        "inputs": image.inputs,
        "memory": image.description,
    }
    return {
        path: render(f"library/packaging/{template}", **values).encode()
        for path, template in templates.items()
    }
