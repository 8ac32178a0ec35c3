"""The settings form of the WhatsApp adapter."""

from django import forms

from bots.adapters.settings import SecretField, ServerField


class WhatsAppConfig(forms.Form):
    phone_number_id = forms.RegexField(
        r"\A[0-9]{1,32}\Z",
        label="Phone number ID",
        error_messages={"invalid": "Enter the ID, which has only digits, not the phone number."},
        help_text="Copy it from your Meta app, under WhatsApp, API Setup.",
    )
    token = SecretField(
        label="Access token",
        help_text="A system user's token, with the permission whatsapp_business_messaging.",
    )
    app_secret = SecretField(
        label="App secret", help_text="It signs the webhooks. Copy it from App settings, Basic."
    )
    verify_token = SecretField(
        label="Verify token", help_text="Choose any text, and give Meta the same with the webhook."
    )
    template = forms.RegexField(
        r"\A[a-z0-9_]{1,512}\Z",
        required=False,
        error_messages={"invalid": "A template's name has lower-case letters, digits and _."},
        help_text="The name of an approved template with one variable, in its body. It carries "
        "replies over 24 hours after the person's last message. Without it, such replies fail.",
    )
    template_language = forms.RegexField(
        r"\A[a-z]{2,3}(_[A-Z]{2,3})?\Z",
        initial="en_US",
        error_messages={"invalid": "Enter a language code, such as de or en_US."},
        help_text="The code of the language in which the template was approved.",
    )
    template_variable = forms.RegexField(
        r"\A[a-z][a-z0-9_]{0,99}\Z",
        required=False,
        error_messages={"invalid": "Enter the name without its braces, or nothing for {{1}}."},
        help_text="The name of the template's variable. Leave this empty if it is {{1}}.",
    )
    template_max_length = forms.IntegerField(
        label="Length of the variable",
        initial=800,
        min_value=200,
        max_value=1024,
        help_text="At most 1,024 minus the length of the template's own text. A longer reply is "
        "sent as several template messages.",
    )
    api_base = ServerField(
        label="API address",
        initial="https://graph.facebook.com/v23.0",
        help_text="Change this only for another version of the Graph API, or a proxy.",
    )
