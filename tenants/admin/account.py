"""The pages for a user's own email address and for a forgotten password."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.forms import SetPasswordForm
from django.contrib.auth.views import PasswordResetConfirmView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.views.decorators.cache import never_cache
from unfold.widgets import INPUT_CLASSES, UnfoldAdminEmailInputWidget, UnfoldAdminPasswordWidget

from tenants.admin_base.form_page import show_form
from tenants.auth import emails
from tenants.auth.mail import can_send_mail, require_mail
from tenants.errors import Refusal


def public_page(
    request: HttpRequest, title: str, about: str, status: int = 200, **context: Any
) -> HttpResponse:
    """Render a page that needs no login. `context` may have a `form` and its `button`."""
    context |= {**admin.site.each_context(request), "title": title, "about": about}
    return TemplateResponse(request, "tenants/public_page.html", context, status=status)


def email_field(**options: Any) -> forms.EmailField:
    widget = UnfoldAdminEmailInputWidget({"autocomplete": "email"})
    return forms.EmailField(label="Email address", max_length=254, widget=widget, **options)


class CurrentPasswordForm(forms.Form):
    """Ask for the password, so that a borrowed browser cannot add a way into the account."""

    password = forms.CharField(
        label="Your password",
        strip=False,
        widget=UnfoldAdminPasswordWidget({"autocomplete": "current-password"}),
    )

    def __init__(self, request: Any) -> None:
        super().__init__(request.POST if request.method == "POST" else None)
        self.user = request.user
        if not self.user.has_usable_password():
            del self.fields["password"]

    def clean_password(self) -> None:
        if not self.user.check_password(self.cleaned_data["password"]):
            raise forms.ValidationError("This is not your password.")


class ChangeEmailForm(CurrentPasswordForm):
    email = email_field()
    field_order = ["email"]


class ForgottenPasswordForm(forms.Form):
    email = email_field()


@admin.site.admin_view
def email_page(request: Any) -> HttpResponse:
    form, user = ChangeEmailForm(request), request.user
    if form.is_valid():
        try:
            require_mail()
            emails.mail_confirmation(user, form.cleaned_data["email"])
        except Refusal as refusal:
            form.add_error("email", str(refusal))
        else:
            messages.success(request, "Open the link in the mail to confirm the address.")
            return redirect("email")
    state = "confirmed" if emails.has_verified_address(user) else "not confirmed"
    about = f"Your address is {user.email}, and it is {state}." if user.email else "You have none."
    about += " A link to reset a forgotten password goes to this address."
    return show_form(request, "Your email address", about, form, "Send a confirmation link")


@admin.site.admin_view
def confirm_email_page(request: Any, token: str) -> HttpResponse:
    try:
        address = emails.address_to_confirm(request.user, token)
    except Refusal as refusal:
        messages.error(request, str(refusal))
        return redirect("email")
    if request.method != "POST":
        about = f"Whoever reads the mail of {address} will be able to reset your password."
        return show_form(request, "Confirm your email address", about, forms.Form(), "Confirm")
    emails.set_verified_address(request.user, address)
    messages.success(request, "Your address is confirmed.")
    return redirect("email")


@never_cache
def forgotten_password_page(request: HttpRequest) -> HttpResponse:
    title = "Forgotten password"
    ask_an_operator = "Ask the operator of this deployment to set a new password for you."
    if not can_send_mail():
        about = f"This deployment sends no mail. {ask_an_operator} If you are the operator, run "
        return public_page(request, title, about + "“manyroom changepassword NAME” on the server.")
    form = ForgottenPasswordForm(request.POST if request.method == "POST" else None)
    if not form.is_valid():
        about = "Enter your account's address to get your user name and a link for a new password."
        return public_page(request, title, about, form=form, button="Send the link")
    try:
        emails.request_password_reset(form.cleaned_data["email"], request.META["REMOTE_ADDR"])
    except Refusal as refusal:
        return public_page(request, title, str(refusal), refusal.status)
    about = "If an account has this address, a link is on its way. It works for an hour. "
    return public_page(request, "Check your mail", f"{about}Does none arrive? {ask_an_operator}")


class NewPasswordForm(SetPasswordForm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for field in self.fields.values():
            field.widget.attrs["class"] = " ".join(INPUT_CLASSES)


class NewPasswordView(PasswordResetConfirmView):
    form_class = NewPasswordForm

    def get_user(self, uidb64: str) -> Any:
        user = super().get_user(uidb64)
        return user if user and user.is_active else None

    def form_valid(self, form: Any) -> HttpResponse:
        emails.finish_password_reset(form.save(commit=False))
        messages.success(self.request, "Your password is changed. Log in with it.")
        return redirect("admin:login")

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        if not context["validlink"]:
            about = "This link was used or has expired. Ask for a new one on the login page."
            return public_page(self.request, "New password", about, 404)
        about = f"Choose a password for “{context['form'].user}”. This ends all of your logins."
        return public_page(self.request, "New password", about, form=context["form"], button="Save")
