from django.db import migrations, models

import tenants.encryption


class Migration(migrations.Migration):
    dependencies = [
        ("bots", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="bot",
            name="previous_secret",
            field=tenants.encryption.EncryptedTextField(blank=True, editable=False),
        ),
        migrations.AddField(
            model_name="bot",
            name="previous_secret_until",
            field=models.DateTimeField(editable=False, null=True),
        ),
    ]
