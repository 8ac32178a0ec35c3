"""The warnings about parts of a Word document or a web page that were left out."""

from dataclasses import dataclass

from research.parsers.protocol import ParseWarning, Unreadable

_SUBSTANTIAL_SHARE, _SUBSTANTIAL_CHARACTERS = 0.25, 200


@dataclass(slots=True)
class Omissions:
    pictures: int = 0
    objects: int = 0
    hidden_characters: int = 0

    def warnings(self, shown_characters: int) -> list[ParseWarning]:
        """Return the warnings, or raise `Unreadable` if all of the text was left out."""
        hidden, found = self.hidden_characters, []
        if hidden and not shown_characters:
            raise Unreadable("The file has no text that is not hidden or struck out.")
        if (self.pictures or self.objects) and not shown_characters:
            raise Unreadable("The file has no text, only pictures or embedded objects.")
        share = hidden / max(1, hidden + shown_characters)
        if hidden >= _SUBSTANTIAL_CHARACTERS and share >= _SUBSTANTIAL_SHARE:
            message = f"About {share:.0%} of the text is hidden or struck out, and was left out."
            found.append(ParseWarning("hidden_text", message))
        if self.pictures:
            message = f"Pictures without alternative text were not read: {self.pictures}."
            found.append(ParseWarning("pictures", message))
        if self.objects:
            message = f"Embedded objects, such as charts or frames, were not read: {self.objects}."
            found.append(ParseWarning("embedded_objects", message))
        return found
