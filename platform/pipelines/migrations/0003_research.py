import django.contrib.postgres.fields
import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("pipelines", "0002_stages_tools_and_fallbacks"),
    ]

    operations = [
        migrations.AddField(
            model_name="pipeline",
            name="knowledge_bases",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.UUIDField(),
                blank=True,
                default=list,
                help_text="For research, and for the tool search_knowledge.",
                size=10,
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="no_evidence_reply",
            field=models.TextField(
                blank=True,
                help_text="What research says if it finds nothing, in place of the usual words.",
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="research_mode",
            field=models.CharField(
                choices=[
                    ("quick", "Quick: search once, and answer"),
                    ("deep", "Deep: plan, search in rounds, and write a report"),
                ],
                default="quick",
                max_length=20,
                verbose_name="mode",
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="research_rounds",
            field=models.PositiveSmallIntegerField(
                default=3,
                help_text="Of searching, in deep mode.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(10),
                ],
                verbose_name="rounds",
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="research_seconds",
            field=models.PositiveSmallIntegerField(
                default=300,
                help_text="After these, searching ends and writing begins.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(1200),
                ],
                verbose_name="seconds",
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="research_tokens",
            field=models.PositiveIntegerField(
                default=100000,
                help_text="What one question may cost. Searching ends in time to leave some for writing.",
                validators=[
                    django.core.validators.MinValueValidator(1000),
                    django.core.validators.MaxValueValidator(10000000),
                ],
                verbose_name="tokens",
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="search_engines",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.UUIDField(),
                blank=True,
                default=list,
                help_text="With which research searches the web.",
                size=10,
            ),
        ),
        migrations.AlterField(
            model_name="pipeline",
            name="when_busy",
            field=models.CharField(
                blank=True,
                choices=[
                    ("queue", "Queue: it waits its turn"),
                    ("reject", "Reject: it is refused"),
                    ("interrupt", "Interrupt: the reply stops, and it is answered next"),
                    ("steer", "Steer: the model gets it after its current tool calls"),
                ],
                help_text="What becomes of a message that arrives during a reply. Unless you choose, research rejects it, and other runners queue it.",
                max_length=20,
            ),
        ),
    ]
