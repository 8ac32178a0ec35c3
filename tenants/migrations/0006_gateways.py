from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tenants", "0005_invitation_makers"),
    ]

    operations = [
        migrations.AlterField(
            model_name="heartbeat",
            name="role",
            field=models.CharField(
                choices=[("worker", "Worker"), ("scheduler", "Scheduler"), ("gateway", "Gateway")],
                max_length=20,
            ),
        ),
    ]
