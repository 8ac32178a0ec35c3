from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("chat", "0005_receipt_senders"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="preview_id",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AddField(
            model_name="buffer",
            name="album",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AddField(
            model_name="delivery",
            name="parts_sent",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="delivery",
            name="preview_id",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AddField(
            model_name="message",
            name="outside_id",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AddField(
            model_name="session",
            name="delivers",
            field=models.BooleanField(default=True),
        ),
        migrations.AddField(
            model_name="session",
            name="instructions",
            field=models.TextField(blank=True),
        ),
    ]
