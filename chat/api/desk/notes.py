"""The REST endpoints for the staff's private notes."""

from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from chat.api.sessions import SessionNestedViewSet
from chat.models import MAX_ID_LENGTH, Note
from chat.sessions import notes
from chat.sessions.serializers import BlankAsNullField


class NewNoteSerializer(serializers.Serializer):
    text = serializers.CharField(max_length=notes.MAX_NOTE_LENGTH)
    id = serializers.CharField(
        required=False,
        max_length=MAX_ID_LENGTH,
        help_text="An idempotency key. Sending it again returns the first note.",
    )


class NoteAuthorSerializer(serializers.Serializer):
    id = BlankAsNullField(source="author_id", help_text="`user:ID` or `key:ID`.")
    name = serializers.CharField(source="author_name")


class NoteSerializer(serializers.ModelSerializer):
    session_id = serializers.UUIDField(read_only=True)
    author = NoteAuthorSerializer(source="*", read_only=True)

    class Meta:
        model = Note
        fields = ["id", "session_id", "text", "author", "created_at"]


class NoteViewSet(mixins.RetrieveModelMixin, SessionNestedViewSet):
    """The staff's private notes on a session. The customer and the model never see them."""

    queryset = Note.objects.all()
    serializer_class = NoteSerializer
    bot_lookup = None  # A key that is limited to a bot may be in a customer's hands.

    @extend_schema(request=NewNoteSerializer, responses={201: NoteSerializer})
    def create(self, request: Request, session_id: UUID) -> Response:
        body = NewNoteSerializer().run_validation(request.data)
        note = notes.add_note(session_id, body["text"], body.get("id"))
        return Response(NoteSerializer(note).data, 201)

    def destroy(self, request: Request, session_id: UUID, pk: UUID) -> Response:
        notes.delete_note(session_id, pk)
        return Response(status=204)
