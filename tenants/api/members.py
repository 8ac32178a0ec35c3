"""The REST endpoints for members and invitations."""

from datetime import timedelta
from uuid import UUID

from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.viewsets import TenantViewSet
from tenants.auth import members
from tenants.auth.emails import mail_invitation
from tenants.auth.members import invitation_url
from tenants.models import Invitation, Member
from tenants.permissions import Scope
from tenants.unit_of_work import unit_of_work


class MemberSerializer(serializers.ModelSerializer):
    username = serializers.CharField(source="user.username", read_only=True)

    class Meta:
        model = Member
        fields = ["id", "username", "role", "created_at"]


class KeepKeysSerializer(serializers.Serializer):
    keep_keys = serializers.BooleanField(
        default=False,
        help_text="Leave the API keys that the member made as they are. By default, a removal "
        "revokes them, and a demotion takes away the scopes that the new role lacks.",
    )


class InvitationSerializer(serializers.ModelSerializer):
    expires_in = serializers.IntegerField(
        write_only=True,
        min_value=1,
        max_value=int(members.MAX_INVITATION_LIFETIME.total_seconds()),
        default=int(members.DEFAULT_INVITATION_LIFETIME.total_seconds()),
        help_text="The number of seconds until the invitation expires.",
    )

    class Meta:
        model = Invitation
        fields = ["id", "role", "note", "email", "expires_in", "expires_at", "created_at"]


class NewInvitationSerializer(InvitationSerializer):
    url = serializers.URLField(read_only=True, help_text="Shown only in this response.")
    mailed = serializers.BooleanField(
        read_only=True, help_text="Whether the mail server accepted a mail to `email`."
    )
    mail_error = serializers.CharField(
        read_only=True, help_text="Why the mail was not sent, or else empty."
    )

    class Meta(InvitationSerializer.Meta):
        fields = [*InvitationSerializer.Meta.fields, "url", "mailed", "mail_error"]


class _MembershipViewSet(
    mixins.ListModelMixin, mixins.RetrieveModelMixin, mixins.DestroyModelMixin, TenantViewSet
):
    reads = writes = Scope.MEMBERS_MANAGE


@extend_schema_view(
    partial_update=extend_schema(parameters=[KeepKeysSerializer]),
    destroy=extend_schema(parameters=[KeepKeysSerializer]),
)
class MemberViewSet(_MembershipViewSet):
    """The people who can log in to the workspace. They join by invitation."""

    queryset = Member.objects.select_related("user")
    serializer_class = MemberSerializer

    def partial_update(self, request: Request, pk: UUID) -> Response:
        role = MemberSerializer().run_validation(request.data)["role"]
        kept = self._keys_to_keep(self.get_object())
        member = members.change_role(pk, role, self.caller_scopes, kept)
        return Response(MemberSerializer(member).data)

    def perform_destroy(self, instance: Member) -> None:
        members.remove_member(instance.id, self.caller_scopes, self._keys_to_keep(instance))

    def _keys_to_keep(self, member: Member) -> list[UUID]:
        options = KeepKeysSerializer().run_validation(self.request.query_params.dict())
        return [key.id for key in member.api_keys] if options["keep_keys"] else []


class InvitationViewSet(_MembershipViewSet):
    """Invitation links, each of which lets one person join. Deleting one withdraws it."""

    queryset = Invitation.objects.all()
    serializer_class = InvitationSerializer
    non_atomic_actions = ["create"]

    @extend_schema(responses={201: NewInvitationSerializer})
    def create(self, request: Request) -> Response:
        body = InvitationSerializer().run_validation(request.data)
        lasts = timedelta(seconds=body.pop("expires_in"))
        with unit_of_work(self.access.workspace_id, actor=self.actor):
            invitation = Invitation(**body)
            token = members.invite(invitation, self.caller_scopes, lasts)
            workspace, shown = invitation.workspace, InvitationSerializer(invitation).data
        error = mail_invitation(invitation, token, workspace) if invitation.email else ""
        mail = {"mailed": bool(invitation.email and not error), "mail_error": error}
        return Response({**shown, "url": invitation_url(request, token), **mail}, 201)

    def perform_destroy(self, instance: Invitation) -> None:
        members.withdraw_invitation(instance, self.caller_scopes)
