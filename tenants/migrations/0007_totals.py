from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("tenants", "0006_gateways")]

    operations = [
        migrations.CreateModel(
            name="Total",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("value", models.BigIntegerField()),
            ],
        ),
        migrations.AlterField(
            model_name="heartbeat",
            name="role",
            field=models.CharField(
                choices=[
                    ("worker", "Worker"),
                    ("scheduler", "Scheduler"),
                    ("gateway", "Gateway"),
                    ("web", "Web"),
                ],
                max_length=20,
            ),
        ),
    ]
