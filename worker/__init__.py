"""The supervisor, which gives each attempt a process of its own, and the Celery worker around it."""
