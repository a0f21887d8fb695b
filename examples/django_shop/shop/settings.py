import os

SECRET_KEY = "only-an-example"
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ.get("PGDATABASE", "shop"),
        "CONN_MAX_AGE": 600,
    }
}
TASKS = {
    "default": {
        "BACKEND": "qtop.django.Backend",
        "QUEUES": ["default", "reports"],
        "OPTIONS": {"keep": "1d", "tasks": {"shop.tasks.count_orders": {"cron": "@daily"}}},
    }
}
