"""The admin pages for users, members and invitations."""

from collections.abc import Sequence, Set
from functools import partial, wraps
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, reverse
from django.utils.html import escape
from unfold import forms as unfold_forms
from unfold.admin import ModelAdmin
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldBooleanSwitchWidget

from tenants.admin_base.changelist import Button, RowButtonsMixin
from tenants.admin_base.current_workspace import View, admin_url, request_scopes
from tenants.admin_base.form_page import show_form
from tenants.admin_base.model_admin import ConfigurationAdmin, NonAtomicAdminMixin, show_secret
from tenants.admin_base.own_scopes import WithinOwnScopesMixin
from tenants.auth import members
from tenants.auth.emails import mail_invitation
from tenants.auth.keys import lock_members
from tenants.auth.mail import can_send_mail
from tenants.auth.members import invitation_url
from tenants.auth.users import change_user, save_user
from tenants.context import Actor
from tenants.errors import NotFound
from tenants.models import Invitation, Member, OperatorKey, Workspace
from tenants.permissions import ROLE_SCOPES, Role, Scope
from tenants.queries.cross_workspace import find_key_counts_of
from tenants.unit_of_work import current_unit

admin.site.unregister([User, Group])


class RoleForm(forms.ModelForm):
    class Meta:
        help_texts = {
            "role": "A viewer reads. An operator also chats, retries and approves. An admin also "
            "changes bots, keys and members. An owner also changes the workspace's settings."
        }


def _keep_keys_field(help_text: str, choices: Sequence[tuple[str, str]] = ()) -> forms.Field:
    return forms.MultipleChoiceField(
        label="API keys to keep",
        choices=choices,
        required=False,
        help_text=help_text,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
    )


def _key_choices(makers: list[Member]) -> list[tuple[str, str]]:
    choices = []
    for member in makers:
        for key in member.api_keys:
            used = f"last used {key.last_used_at:%Y-%m-%d}" if key.last_used_at else "never used"
            choices.append((str(key.id), f"{key} ({key.prefix}…), made by {member}, {used}"))
    return choices


def _keys_to_keep(request: HttpRequest, member: Member) -> list[UUID]:
    """Return the ticked keys. A key that was made after the page was opened is not kept."""
    return [key.id for key in member.api_keys if str(key.id) in request.POST.getlist("keep_keys")]


class MemberForm(RoleForm):
    keep_keys = _keep_keys_field(
        "A demotion takes from this member's keys the scopes that the new role lacks, and revokes "
        "a key that has none left. Tick the keys that should stay as they are."
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        field: Any = self.fields["keep_keys"]
        field.choices = _key_choices([self.instance])


class UserForm(unfold_forms.UserChangeForm):
    keep_keys = forms.BooleanField(
        label="Keep this person's keys", required=False, widget=UnfoldBooleanSwitchWidget
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        user, counts = self.instance, find_key_counts_of(self.instance.id)
        places = [f"{counts[w.id]} in {w.slug}" for w in Workspace.objects.filter(id__in=counts)]
        if operator_keys := OperatorKey.objects.filter(made_by=user).count():
            places.append(f"{operator_keys} for the operator API")
        # Any keys that an inactive user still has were kept on purpose.
        self.initial["keep_keys"] = bool(places) and not user.is_active
        self.fields["keep_keys"].help_text = escape(
            "Otherwise, clearing Active or Operator takes the same access from the keys that they "
            f"made: {', '.join(places) or 'they have none'}."
        )


class PasswordForm(unfold_forms.AdminPasswordChangeForm):
    def save(self, commit: bool = True) -> Any:
        user = super().save(commit=False)
        save_user(user, ["password"])
        return user


@admin.register(User)
class UserAdmin(RowButtonsMixin, NonAtomicAdminMixin, auth_admin.UserAdmin, ModelAdmin):
    form = UserForm
    add_form = unfold_forms.UserCreationForm
    change_password_form = PasswordForm
    fieldsets = [
        (None, {"fields": ["username", "email"]}),
        (
            "Access",
            {
                "fields": ["is_active", "is_superuser", "keep_keys"],
                "description": "Roles in a workspace are given by invitation.",
            },
        ),
    ]
    add_fieldsets = [(None, {"fields": ["username", "password1", "password2"]})]
    list_display = ["username", "email", "is_active", "operator", "last_login"]
    list_filter = ["is_active", "is_superuser"]

    @admin.display(boolean=True, ordering="is_superuser")
    def operator(self, user: User) -> bool:
        return user.is_superuser

    def buttons_for(self, request: HttpRequest, row: User) -> list[Button]:
        url = reverse("admin:auth_user_password_change", args=[row.pk])
        return [Button("Set a new password", url)]

    def get_form(self, *args: Any, **options: Any) -> Any:
        options["labels"] = {"is_superuser": "Operator"}
        options["help_texts"] = {
            "email": "Whoever reads this address's mail can reset this person's password.",
            "is_active": "Clear this box to stop this person from logging in.",
            "is_superuser": "An operator runs the deployment, and may enter every workspace.",
        }
        return super().get_form(*args, **options)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # Members refer to the user. Deactivate the user instead.

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        obj.is_staff = True
        if not change:
            obj.save()
            return
        fields = {"is_staff", *form.changed_data} - {"keep_keys", "password"}
        keep_keys = form.cleaned_data["keep_keys"]
        if changed := change_user(obj, fields, Actor.of(request.user), keep_keys):
            messages.info(request, f"Keys that were revoked or limited: {changed}.")

    def response_post_save_change(self, request: Any, obj: User) -> Any:
        if obj == request.user and not obj.is_superuser:
            return redirect("admin:index")
        return super().response_post_save_change(request, obj)


class _RoleAdmin(WithinOwnScopesMixin, ConfigurationAdmin):
    reads = writes = Scope.MEMBERS_MANAGE

    def scopes_of(self, row: Any) -> Set[str]:
        return ROLE_SCOPES[row.role]

    def formfield_for_choice_field(self, db_field: Any, request: Any, **options: Any) -> Any:
        held = request_scopes(request)
        options["choices"] = [each for each in Role.choices if ROLE_SCOPES[each[0]] <= held]
        return super().formfield_for_choice_field(db_field, request, **options)


@admin.register(Member)
class MemberAdmin(_RoleAdmin):
    form = MemberForm
    fields = ["username", "role"]
    readonly_fields = ["username"]
    list_display = ["username", "role", "created_at"]
    list_filter = ["role"]
    list_select_related = ["user"]
    list_before_template = "tenants/invite.html"
    actions = ["delete_selected"]
    delete_warning = "Their invitations are withdrawn. Their login remains."
    empty_list_text = "People join the workspace through an invitation link."

    def username(self, member: Member) -> str:
        return str(member)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_row_to_change(self, request: HttpRequest, object_id: str) -> Any:
        lock_members()  # Locking one member before the others could deadlock.
        return self.get_object(request, object_id)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        asks_about_keys = obj and self.has_change_permission(request, obj) and obj.api_keys
        return [*self.fields, "keep_keys"] if asks_about_keys else self.fields

    def save_model(self, request: Any, obj: Member, form: Any, change: bool) -> None:
        members.change_role(obj.id, obj.role, request.scopes, _keys_to_keep(request, obj))

    def response_post_save_change(self, request: Any, obj: Member) -> Any:
        if obj.user == request.user and self.reads not in ROLE_SCOPES[obj.role]:
            return redirect("admin:index")
        return super().response_post_save_change(request, obj)

    def delete_model(self, request: Any, obj: Member) -> None:
        revoked = members.remove_member(obj.id, request.scopes, _keys_to_keep(request, obj))
        counts = f" API keys revoked: {revoked}. Kept: {len(_keys_to_keep(request, obj))}."
        # The message waits for the commit, because another removal of this request may fail.
        text = f"{obj} was removed.{counts if obj.api_keys else ''}"
        current_unit().after_commit.append(partial(messages.success, request, text))

    def delete_view(self, request: Any, object_id: str, extra_context: Any = None) -> Any:
        if (member := self.get_object(request, object_id)) is None:
            return super().delete_view(request, object_id, extra_context)
        return self._confirm_removal(request, [member], admin_url(Member, "change", member.id))

    @admin.action(description="Remove the selected members", permissions=["delete"])
    def delete_selected(self, request: Any, selected: Any) -> HttpResponse:
        return self._confirm_removal(request, list(selected), admin_url(Member, "changelist"))

    def _confirm_removal(self, request: Any, chosen: list[Member], back: str) -> HttpResponse:
        """List the members' keys, and remove the members once that page is submitted."""
        if not chosen:
            raise NotFound("The selected members have already been removed.")
        if "post" in request.POST:
            # The user goes last, because they can remove nobody after themselves.
            for member in sorted(chosen, key=lambda each: each.user == request.user):
                self.delete_model(request, member)
            has_left = any(member.user == request.user for member in chosen)
            return redirect("admin:index" if has_left else admin_url(Member, "changelist"))
        form, about = forms.Form(), self.delete_warning
        if choices := _key_choices(chosen):
            form.fields["keep_keys"] = _keep_keys_field(
                "A kept key goes on working, and the person may still know its secret.", choices
            )
            about += " The API keys that they made are revoked, except those that you tick."
        hidden = [("post", "yes"), ("action", "delete_selected")]
        hidden += [("_selected_action", str(member.id)) for member in chosen]
        title = f"Remove {', '.join(map(str, chosen))} from this workspace?"
        return show_form(
            request, title, about, form, "Remove", is_final=True, back=back, hidden=hidden
        )


@admin.register(Invitation)
class InvitationAdmin(_RoleAdmin):
    form = RoleForm
    fields = ["role", "note"]
    list_display = ["__str__", "role", "expires_at"]
    delete_warning = "The invitation's link stops working."
    empty_list_text = "An invitation is a link that lets one person join."

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        has_email = obj.email if obj else can_send_mail()
        return ["role", "email", "note"] if has_email else self.fields

    def get_urls(self) -> list[URLPattern]:
        urls = super().get_urls()
        for url in urls:
            if url.name == "tenants_invitation_add":
                url.callback = self._mail_after_commit(url.callback)
        return urls

    def _mail_after_commit(self, add_view: View) -> View:
        """Wrap the page's unit of work, so that the mail is sent outside it."""

        @wraps(add_view)
        def view(request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
            response: Any = add_view(request, *args, **kwargs)
            invitation = getattr(response, "invitation", None)
            if invitation and invitation.email:
                if error := mail_invitation(invitation, request.token, request.workspace):
                    messages.error(request, f"No mail was sent. {error} Pass the link on yourself.")
                else:
                    messages.success(request, f"The invitation was mailed to {invitation.email}.")
                response.content = response.rendered_content
            return response  # type: ignore[no-any-return]

        return view

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        return {"role": Role.VIEWER}  # Otherwise the first choice, owner, is the default.

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: Any, obj: Invitation, form: Any, change: bool) -> None:
        request.token = members.invite(obj, request.scopes)

    def delete_model(self, request: Any, obj: Invitation) -> None:
        members.withdraw_invitation(obj, request.scopes)

    def response_add(self, request: Any, obj: Invitation, *args: Any) -> HttpResponse:
        title = f"This link lets one person join as {obj.role}, within 7 days"
        response = show_secret(self, request, title, invitation_url(request, request.token))
        response.invitation = obj  # type: ignore[attr-defined]
        return response
