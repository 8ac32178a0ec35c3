from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID


@dataclass(frozen=True, slots=True)
class ExecutionContext:
    """Whose work this is, and the placement that it was started under."""

    workspace_id: UUID
    cell: str
    generation: int
    bot_id: UUID | None = None
    pipeline_id: UUID | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "workspace_id": str(self.workspace_id),
            "cell": self.cell,
            "generation": self.generation,
            "bot_id": self.bot_id and str(self.bot_id),
            "pipeline_id": self.pipeline_id and str(self.pipeline_id),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            workspace_id=UUID(data["workspace_id"]),
            cell=data["cell"],
            generation=data["generation"],
            bot_id=data["bot_id"] and UUID(data["bot_id"]),
            pipeline_id=data["pipeline_id"] and UUID(data["pipeline_id"]),
        )
