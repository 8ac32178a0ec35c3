from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("chat", "0004_steps_summaries_and_peers"),
    ]

    operations = [
        migrations.AddField(
            model_name="receipt",
            name="sender_id",
            field=models.CharField(blank=True, max_length=255),
        ),
    ]
