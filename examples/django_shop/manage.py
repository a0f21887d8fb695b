"""A Django project with background tasks, on the PostgreSQL database that PGHOST, PGUSER and so on name.

python manage.py migrate --run-syncdb
qtop work --django shop.settings --concurrency 10
python manage.py test
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
