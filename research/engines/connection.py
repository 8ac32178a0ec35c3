from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Connection:
    base_url: str = ""
    """Empty for the engine's usual one."""
    api_key: str = field(default="", repr=False)
    language: str = ""
    """An ISO 639-1 code, or empty."""
