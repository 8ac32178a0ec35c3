from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0004_lifecycle"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="auditentry",
            options={"verbose_name_plural": "audit entries"},
        ),
        migrations.AddField(
            model_name="invitation",
            name="made_by",
            field=models.CharField(blank=True, editable=False, max_length=60),
        ),
    ]
