from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("providers", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="provider",
            name="base_url",
            field=models.CharField(
                help_text="What the vendor's SDK takes: https://api.openai.com/v1, or https://api.anthropic.com.",
                max_length=2000,
                verbose_name="base URL",
            ),
        ),
        migrations.AlterField(
            model_name="provider",
            name="kind",
            field=models.CharField(
                choices=[("openai", "OpenAI-compatible"), ("anthropic", "Anthropic")],
                default="openai",
                max_length=20,
            ),
        ),
    ]
