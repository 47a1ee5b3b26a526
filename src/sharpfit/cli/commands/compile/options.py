"""The options of `sharpfit compile`."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass
class CompileOptions:
    """The command has no options."""

    HELP: ClassVar = """Compile everything now, so that no later run waits for the compiler."""
    EXAMPLES: ClassVar = """Examples:
  sharpfit compile"""

    def run(self) -> None:
        from sharpfit._core.text import escape_control_characters
        from sharpfit.compilation import compile_all

        print(f"The compiled code is in {escape_control_characters(str(compile_all()))}.")
