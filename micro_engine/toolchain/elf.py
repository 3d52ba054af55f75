"""What a linked ELF file holds."""

from dataclasses import dataclass
from pathlib import Path

from micro_engine.errors import Error

_ALLOCATED = 2  # SHF_ALLOC


@dataclass(frozen=True)
class Elf:
    segments: list[tuple[int, bytes]]  # the load address and the contents of each
    symbols: dict[str, int]
    flash_bytes: int


def load_elf(path: Path) -> Elf:
    try:
        from elftools.elf.elffile import ELFFile
    except ImportError as error:
        raise Error("this needs an extra: pip install 'micro-engine[emulate]'") from error

    with path.open("rb") as file:
        elf = ELFFile(file)
        tables = elf.iter_sections("SHT_SYMTAB")
        stored = elf.iter_sections("SHT_PROGBITS")
        return Elf(
            [(segment["p_paddr"], segment.data()) for segment in elf.iter_segments("PT_LOAD")],
            {each.name: each["st_value"] for table in tables for each in table.iter_symbols()},
            sum(section["sh_size"] for section in stored if section["sh_flags"] & _ALLOCATED),
        )
