"""Run by `manage.py test --parallel`. Each class goes to a process with a copy of the database."""

from django.contrib.auth.models import Permission
from django.test import TestCase

from . import tasks


class One(TestCase):
    def test_what_migrate_has_written_last_is_there(self):
        self.assertTrue(Permission.objects.filter(codename="add_subscriber").exists())
        self.assertEqual(tasks.echo.enqueue().status, "READY")


class Two(One):
    pass
